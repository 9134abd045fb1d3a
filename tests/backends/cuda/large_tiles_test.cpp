// The shared cases are too small to be offered the tactics for many tiles on each multiprocessor.
#include <gmock/gmock.h>

#include "support/devices.hpp"
#include "support/tactic_check.hpp"

namespace tinforge::test {
namespace {

class LargeTiles : public testing::Test {
 protected:
  void SetUp() override {
    if (!find_device("cuda").backend) GTEST_SKIP() << find_device("cuda").absence;
  }

  static void check(const std::function<void(CaseBuilder&)>& build,
                    const std::vector<Sizes>& sizes) {
    const Case large{"large", {DataType::float16}, build, sizes};
    EXPECT_THAT(check_tactics(large, *find_device("cuda").backend), testing::IsEmpty());
  }

  const Dim n = Dim::symbol("n");
};

TEST_F(LargeTiles, MatMulsOnCuda) {
  check(
      [&](CaseBuilder& b) {
        const Value matmul = b.matmul(b.in({n, 392}), b.weights({392, 648}, 392));
        b.out(b.add(b.unary(Opcode::gelu, b.add(matmul, b.weights({648}))), b.in({n, 648})));
      },
      {{{"n", 9100}}, {{"n", 1}}, {{"n", 257}}});
}

TEST_F(LargeTiles, ConvolutionsOnCuda) {
  check(
      [&](CaseBuilder& b) {
        const Value x = b.in({n, 41, 77, 40});
        const Window window = WindowSpec{{3, 2}, {1, 2}, {2, 1}, {2, 0}}.over(x);
        b.out(b.relu(b.emit(op::Conv{window, 1}, {x, b.weights({136, 3, 2, 40}, 240)})));
      },
      {{{"n", 23}}, {{"n", 1}}});
}

TEST_F(LargeTiles, StripsOnCuda) {
  check(
      [&](CaseBuilder& b) {
        const auto convolve = [&](const Shape& shape, const WindowSpec& spec, Ints weights) {
          const Value x = b.in(shape);
          const std::int64_t fan_in = element_count(weights) / weights[0];
          b.out(b.emit(op::Conv{spec.over(x), 1}, {x, b.weights(weights, fan_in)}));
        };
        convolve({n, 41, 77, 64}, {{3, 3}}, {48, 3, 3, 64});
        convolve({n, 2900, 96}, {{5}, {}, {3}}, {128, 5, 96});
        convolve({n, 5, 19, 30, 16}, {{3, 2, 3}, {1, 2, 1}}, {24, 3, 2, 3, 16});
      },
      {{{"n", 19}}, {{"n", 1}}});
}

TEST_F(LargeTiles, TapsInPaddingOnCuda) {
  check(
      [&](CaseBuilder& b) {
        const Value x = b.in({n, 40, 50, 32});
        b.out(b.emit(op::Conv{WindowSpec{{3, 2}, {}, {14, 1}}.over(x), 1},
                     {x, b.weights({128, 3, 2, 32}, 192)}));
      },
      {{{"n", 23}}, {{"n", 1}}});
}

// Steps of a power of two keep all exact.
TEST_F(LargeTiles, BytesOnCuda) {
  check(
      [&](CaseBuilder& b) {
        using enum DataType;
        const auto quantized = [&](const Shape& shape) {
          return b.in(uint8, shape, Range{0, 255});
        };
        const auto weights = [&](const Ints& shape) {
          return b.cast(b.constant(random_tensor(int8, shape, {-128, 127}, b.random())), int32);
        };
        const auto finish = [&](Value sums) {
          const Value scale = b.mul(b.cast(weights({sums.dim(-1).value()}), float32), 0x1p-18);
          const Value sum =
              b.add(b.mul(b.cast(sums, float32), scale), b.cast(quantized(sums.shape()), float32));
          b.out(b.cast(b.unary(Opcode::round, b.clip(sum, 0, 255)), uint8));
        };
        finish(b.matmul(b.cast(quantized({400 * n, 784}), int32), weights({784, 400})));
        const Value x = b.cast(quantized({n, 41, 37, 64}), int32);
        finish(b.emit(op::Conv{WindowSpec{{3, 2}}.over(x), 1}, {x, weights({128, 3, 2, 64})}));
      },
      {{{"n", 23}}, {{"n", 1}}});
}

TEST_F(LargeTiles, AttentionOnCuda) {
  check(
      [&](CaseBuilder& b) {
        for (const int head_size : {32, 64, 128}) {
          const Shape shape{n, 290, 12, head_size};
          b.out(b.emit(op::Attention{0.5, false, true},
                       {b.in(shape), b.in(shape), b.in(shape), b.in({n, 1, 1, 290})}));
        }
      },
      {{{"n", 2}}});
}

// So many heads that the blocks of the first ones screen the last ones' keys.
TEST_F(LargeTiles, CausalAttentionOnCuda) {
  check(
      [&](CaseBuilder& b) {
        const Shape shape{n, 200, 12, 16};
        const Value visible = b.binary(Opcode::less_equal, b.iota(200, 3, 4), b.iota(200, 2, 4));
        const Value mask = b.select(visible, b.scalar(b.type(), 0), b.scalar(b.type(), -HUGE_VAL));
        b.out(
            b.emit(op::Attention{0.5, false, true}, {b.in(shape), b.in(shape), b.in(shape), mask}));
      },
      {{{"n", 36}}, {{"n", 1}}});
}

}  // namespace
}  // namespace tinforge::test
