#include <gmock/gmock.h>

#include "base/convert.hpp"
#include "tinforge/tinforge.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kWidth = 16;

void define_model(GraphBuilder& g) {
  const std::vector<double> thirds(kWidth * kWidth, 1.0 / 3);
  const GraphValue weights = g.constant(float_tensor(DataType::float32, {kWidth, kWidth}, thirds));
  g.output("y", g.matmul(g.input("x", DataType::float32, {1, kWidth}), weights));
}

EngineOptions uncached(EngineOptions options) {
  options.cache.mode = CacheMode::off;
  return options;
}

TEST(EngineFile, KeepsOnlyTheOptionsThatAreNotSet) {
  const std::string file =
      open_engine(define_model, uncached({.precision = Precision::fp16, .tf32 = true})).to_bytes();
  const EngineInfo kept = engine_from_bytes(file, uncached({})).info();
  EXPECT_EQ(kept.precision, Precision::fp16);
  EXPECT_TRUE(kept.tf32);
  EXPECT_EQ(kept.accuracy.share_in_16_bits, 1);
  const EngineInfo wide = engine_from_bytes(file, uncached({.precision = Precision::fp32})).info();
  EXPECT_EQ(wide.precision, Precision::fp32);
  EXPECT_TRUE(wide.tf32);
  EXPECT_EQ(wide.accuracy.share_in_16_bits, 0);
  EXPECT_FALSE(engine_from_bytes(file, uncached({.tf32 = false})).info().tf32);
}

TEST(MadeUpCalibration, GivesNoResultsThroughRunOrEnqueue) {
  Context context =
      open_engine(define_model, uncached({.quantization = Quantization::int8})).create_context();
  const auto refuses = testing::ThrowsMessage<InputError>(testing::HasSubstr("only for timing"));
  const Tensor zeros(DataType::float32, {1, kWidth});
  EXPECT_THAT([&] { context.run({{"x", zeros}}); }, refuses);
  const std::shared_ptr<void> x = context.allocate(zeros.bytes());
  const std::shared_ptr<void> y = context.allocate(zeros.bytes());
  const Context::Buffers buffers{{"x", x.get()}, {"y", y.get()}};
  EXPECT_THAT([&] { context.enqueue(buffers); }, refuses);
}

}  // namespace
}  // namespace tinforge
