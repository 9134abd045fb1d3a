#include <gmock/gmock.h>

#include "tinforge/trtexec.hpp"

namespace tinforge::test {
namespace {

TEST(Trtexec, IsAFunctionWhoseHookChangesTheBuild) {
  testing::internal::CaptureStdout();
  const int code =
      run_trtexec({"mine", "--onnx=" TINFORGE_SOURCE_DIR "/examples/digits/digits.onnx", "--fp16",
                   "--skipInference"},
                  [](EngineOptions& options) {
                    EXPECT_EQ(options.precision, Precision::fp16);
                    options = {.device = "reference", .cache = {.mode = CacheMode::off}};
                  });
  const std::string log = testing::internal::GetCapturedStdout();
  EXPECT_EQ(code, 0);
  EXPECT_THAT(log, testing::HasSubstr("(reference)"));
  EXPECT_THAT(log, testing::HasSubstr("&&&& PASSED"));
}

}  // namespace
}  // namespace tinforge::test
