#include <gtest/gtest.h>

#include "frontend/onnx/text_model.hpp"
#include "fuzz/targets.hpp"

namespace tinforge::test {
namespace {

// The target lets through every exception that is not one of Tinforge's errors.
TEST(DamagedModels, GiveAGraphOrAnError) {
  const std::string whole = model_bytes(R"(g (float[n, 1, 4] x, int64[1] axes, bool c) => (y)
      <float[1, 1, 2] w = {1, 2}> {
        a = Conv<strides = [2], pads = [0, 1]>(x, w)
        y = If(c) <then_branch = t () => (r) { r = ReduceSum(a, axes) },
                   else_branch = e () => (r) { r = Transpose<perm = [2, 0, 1]>(a) }> })");
  for (std::size_t place = 0; place < whole.size(); ++place) {
    for (const int value : {0x00, 0x03, 0x7f, 0xff}) {
      std::string bytes = whole;
      bytes[place] = static_cast<char>(value);
      EXPECT_NO_THROW(feed("onnx", bytes)) << place;
    }
  }
}

}  // namespace
}  // namespace tinforge::test
