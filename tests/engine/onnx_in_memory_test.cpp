#include <gmock/gmock.h>

#include <numeric>

#include "frontend/onnx/text_model.hpp"
#include "tinforge/onnx.hpp"

namespace tinforge {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Engine open_with_weight(const std::map<std::string, std::string>& entries) {
  Tensor data(DataType::float32, {5});
  std::iota(data.values<float>().begin(), data.values<float>().end(), 1.0F);
  const std::string bytes = test::model_with_weight(2, "", entries);
  return open_engine_in_memory({bytes, {{"data", data}}},
                               {.device = "cpu", .cache = {.mode = CacheMode::off}});
}

TEST(OnnxInMemory, ExternalDataIsFoundByLocationAndOffset) {
  const Engine engine = open_with_weight({{"location", "data"}, {"offset", "8"}, {"length", "8"}});
  const Tensor y = engine.create_context().run({{"x", Tensor(DataType::float32, {1})}}).at("y");
  EXPECT_THAT(y.values<float>(), testing::ElementsAre(3, 4));
}

TEST(OnnxInMemory, MissingOrShortDataIsRefused) {
  const auto missing = [] { open_with_weight({{"location", "other"}}); };
  const auto too_short = [] {
    open_with_weight({{"location", "data"}, {"offset", "16"}, {"length", "8"}});
  };
  EXPECT_THAT(missing, ThrowsMessage<FileError>(HasSubstr("'other', which was not given")));
  EXPECT_THAT(too_short, ThrowsMessage<FileError>(HasSubstr("needs 8 at offset 16")));
}

}  // namespace
}  // namespace tinforge
