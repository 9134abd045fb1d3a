// Graphs whose results a careless rewrite or tactic would change, with their right values.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "base/convert.hpp"
#include "support/cases.hpp"
#include "support/device_test.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

using enum DataType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using testing::Pointwise;
using Numbers = std::vector<double>;

constexpr double kLowest = std::numeric_limits<float>::lowest();

class Rewrites : public DeviceTest {
 protected:
  Value in(DataType type, const Ints& shape, const Numbers& values) {
    inputs.push_back(float_tensor(type, shape, values));
    return b.in(type, to_shape(shape));
  }

  Value diagonal(DataType type, std::int64_t size, double value) {
    Numbers values(size * size);
    for (std::int64_t i = 0; i < size; ++i) values[i * size + i] = value;
    return b.constant(float_tensor(type, {size, size}, values));
  }

  Numbers result(Value y, const CompileOptions& options = {.optimization_level = 0}) {
    b.out(y);
    return to_vector<double>(executor_for(b.done().graph, backend, options).run(inputs).at(0));
  }

  /// Equal scores of three queries, but for what `last_key` holds.
  Value scores(DataType type, double last_key = 0) {
    return b.matmul(in(type, {3, 1}, {1, 1, 1}), in(type, {1, 3}, {0, 0, last_key}));
  }
  Value mixed(Value masked) {
    return b.matmul(b.emit(op::Softmax{1}, {masked}), in(masked.dtype(), {3, 1}, {1, 2, 6}));
  }
  Value kept(const Ints& shape, Value x, double fill) {
    return b.select(in(boolean, shape, {1, 1, 0}), x, b.scalar(x.dtype(), fill));
  }

  /// Causal attention over 256 equal scores and values of 1, but for the last key and value.
  Numbers causal(DataType type, bool selects, double last_key, double last_value) {
    constexpr std::int64_t kLength = 256;
    const auto ending_in = [&](double usual, double last) {
      Numbers values(kLength * 8, usual);
      values.back() = last;
      return in(type, {kLength, 8}, values);
    };
    const Value queries = ending_in(1, 1);
    const Value all = b.matmul(queries, b.transpose(ending_in(0, last_key), {1, 0}));
    const Value visible =
        b.binary(Opcode::less_equal, b.iota(kLength, 1, 2), b.iota(kLength, 0, 2));
    const Value hidden = b.scalar(type, type == float32 ? -1e30 : -HUGE_VAL);
    const Value masked = selects ? b.select(visible, all, hidden)
                                 : b.add(all, b.select(visible, b.scalar(type, 0), hidden));
    const Value weights = b.emit(op::Softmax{1}, {masked});
    Numbers first_row = result(b.matmul(weights, ending_in(1, last_value)));
    first_row.resize(8);
    return first_row;
  }

  /// How many outputs of a convolution change when one element of unit noise becomes `value`.
  std::int64_t count_reached(DataType type, const Ints& image, const WindowSpec& spec,
                             std::int64_t filters, std::int64_t groups, double value) {
    const Value x = b.in(type, to_shape(image));
    const Ints shape{filters, spec.kernel[0], spec.kernel[1], image[3] / groups};
    b.out(b.emit(op::Conv{spec.over(x), groups}, {x, b.weights(type, shape, 9 * shape[3])}));
    const Tensor clean = random_tensor(type, image, {-1.7, 1.7}, b.random());
    Numbers values = to_vector<double>(clean);
    values[(21 * image[2] + 22) * image[3] + 1] = value;
    Executor executor = executor_for(b.done().graph, backend, {.optimization_level = 0});
    const Numbers before = to_vector<double>(executor.run(std::vector{clean})[0]);
    const Numbers after =
        to_vector<double>(executor.run(std::vector{float_tensor(type, image, values)})[0]);
    std::int64_t count = 0;
    for (std::size_t i = 0; i < before.size(); ++i)
      count += std::abs(after[i] - before[i]) < (is_half(type) ? 1e-2 : 1e-4) ? 0 : 1;
    return count;
  }

  CaseBuilder b{float32, 1};
  std::vector<Tensor> inputs;
};

auto are_near(const Numbers& wanted) { return Pointwise(DoubleNear(2e-3), wanted); }

TEST_P(Rewrites, ASelectedMaskHidesANan) {
  EXPECT_THAT(result(mixed(kept({1, 3}, scores(float32, NAN), -HUGE_VAL))),
              are_near({1.5, 1.5, 1.5}));
}

TEST_P(Rewrites, AnAddedMaskDoesNot) {
  const Value mask = kept({1, 3}, b.scalar(float32, 0), -HUGE_VAL);
  EXPECT_THAT(result(mixed(b.add(scores(float32, NAN), mask))), Each(IsNan()));
}

TEST_P(Rewrites, AttentionMayHaveNoHeads) {
  const Value all = b.matmul(in(float32, {2, 0, 3, 4}, {}), in(float32, {2, 0, 4, 5}, {}));
  const Value weights = b.emit(op::Softmax{3}, {all});
  EXPECT_EQ(result(b.matmul(weights, in(float32, {2, 0, 5, 4}, {}))), Numbers{});
}

TEST_P(Rewrites, AMaskedQueryOverridesMaskedKeys) {
  EXPECT_THAT(result(mixed(kept({3, 1}, kept({1, 3}, scores(float32), kLowest), kLowest))),
              are_near({1.5, 1.5, 3}));
}

TEST_P(Rewrites, ASmallFillReplacesTheScores) {
  EXPECT_THAT(result(mixed(kept({3, 1}, scores(float32, 50), -10000))), are_near({6, 6, 3}));
}

TEST_P(Rewrites, AMaskAddedInFloat16RoundsAHiddenRowsScoresAway) {
  const Value mask = kept({3, 1}, b.scalar(float16, 0), -65504);
  EXPECT_THAT(result(mixed(b.add(scores(float16, 12), mask))), are_near({6, 6, 3}));
}

TEST_P(Rewrites, ANanInAHiddenTileOfKeysCountsIfTheMaskIsAdded) {
  EXPECT_THAT(causal(float16, false, NAN, 1), Each(IsNan()));
}

TEST_P(Rewrites, ANanInAHiddenTileOfKeysDoesNotIfTheMaskSelects) {
  EXPECT_THAT(causal(float16, true, NAN, 1), Each(1));
}

TEST_P(Rewrites, AnInfinityInAHiddenTileOfValuesCounts) {
  EXPECT_THAT(causal(float16, true, 0, HUGE_VAL), ElementsAre(1, 1, 1, 1, 1, 1, 1, IsNan()));
}

TEST_P(Rewrites, AHugeScoreOutweighsItsMask) {
  EXPECT_THAT(causal(float32, false, 1e35, 7), ElementsAre(1, 1, 1, 1, 1, 1, 1, 7));
}

TEST_P(Rewrites, HugeScoresStillGiveTheirPeakTheWeight) {
  Numbers keys(64 * 8, 1);
  keys[5 * 8] = 30001;
  Numbers values(64 * 8, 1);
  std::fill_n(values.begin() + 5 * 8, 8, 3);
  const Value q = in(float16, {1, 1, 1, 8}, Numbers(8, 29999));
  const Value k = in(float16, {1, 64, 1, 8}, keys);
  const Value v = in(float16, {1, 64, 1, 8}, values);
  EXPECT_THAT(result(b.emit(op::Attention{0.3, false}, {q, k, v})), Each(3));
}

TEST_P(Rewrites, AScaleDoesNotOverflowFloat16Weights) {
  const Value x = in(float16, {1, 8}, Numbers(8, 0x1p-10));
  EXPECT_THAT(result(b.mul(b.matmul(x, diagonal(float16, 8, 2048)), 34)), Each(68));
}

TEST_P(Rewrites, AScaleDoesNotOverflowFloat32Weights) {
  const Value x = in(float32, {1, 8}, Numbers(8, 0x1p-120));
  EXPECT_THAT(result(b.mul(b.matmul(x, diagonal(float32, 8, 0x1p125)), 34)), Each(32 * 34));
}

TEST_P(Rewrites, AShiftStillCancelsAfterAScaleInFloat16) {
  const Value x = b.matmul(in(float16, {1, 8}, Numbers(8, 60)), diagonal(float16, 8, 0.7));
  EXPECT_THAT(result(b.mul(b.sub(x, 42), 33.3)), Each(DoubleNear(0, 0.4)));
}

TEST_P(Rewrites, ConstantsThatCancelStillRound) {
  const Value x = b.matmul(in(float32, {1, 3}, {0.3, 1.6, 2.5}), diagonal(float32, 3, 1));
  EXPECT_THAT(result(b.sub(b.add(x, 12582912), 12582912)), ElementsAre(0, 2, 2));
}

TEST_P(Rewrites, ALargeShiftRoundsTheWholeSumOnce) {
  const Value ones = b.constant(float_tensor(float32, {16, 1}, Numbers(16, 1)));
  const Value x = b.matmul(in(float32, {1, 16}, Numbers(16, 0.25)), ones);
  EXPECT_THAT(result(b.add(x, 12582912)), ElementsAre(12582916));
}

TEST_P(Rewrites, ConstantsThatCancelStillRoundInFloat16) {
  const Value x = b.matmul(in(float16, {1, 3}, {0.3, 1.6, 2.5}), diagonal(float16, 3, 1));
  EXPECT_THAT(result(b.sub(b.add(x, 1536), 1536)), ElementsAre(0, 2, 2));
}

TEST_P(Rewrites, APowerOfAHalfIsNotQuiteARoot) {
  const Value x = in(float32, {4}, {-HUGE_VAL, -0.0, 4, -4});
  const Value root = b.binary(Opcode::pow, x, 0.5);
  const Value both =
      b.concat({b.binary(Opcode::pow, x, -0.5), root, b.binary(Opcode::pow, root, -1)}, 0);
  EXPECT_THAT(result(both), ElementsAre(0, HUGE_VAL, DoubleNear(0.5, 1e-6), IsNan(), HUGE_VAL, 0, 2,
                                        IsNan(), 0, HUGE_VAL, 0.5, IsNan()));
}

TEST_P(Rewrites, AnOutlierReachesOnlyItsOwnWindows) {
  EXPECT_EQ(count_reached(float32, {1, 56, 56, 64}, {{3, 3}}, 64, 1, 1e6), 9 * 64);
}

TEST_P(Rewrites, ANanReachesOnlyItsOwnWindows) {
  EXPECT_EQ(count_reached(float32, {1, 56, 56, 64}, {{3, 3}}, 64, 1, NAN), 9 * 64);
}

TEST_P(Rewrites, AnOutlierReachesOnlyItsOwnWindowsOfFiveBySeven) {
  EXPECT_EQ(count_reached(float32, {1, 56, 56, 32}, {{5, 7}}, 16, 1, 1e7), 35 * 16);
}

TEST_P(Rewrites, ANanReachesOnlyItsOwnWindowsOfOneRow) {
  EXPECT_EQ(count_reached(float32, {1, 30, 80, 64}, {{1, 11}, {}, {1, 3}}, 64, 1, NAN), 11 * 64);
}

TEST_P(Rewrites, AnOutlierReachesOnlyItsOwnDilatedWindowsAndGroup) {
  EXPECT_EQ(count_reached(float32, {1, 48, 48, 64}, {{3, 3}, {}, {2, 3}}, 64, 2, 1e7), 9 * 32);
}

TEST_P(Rewrites, AGroupedConvolutionOfBytesIsExact) {
  const Case grouped{.precision = {float32}, .build = [](CaseBuilder& own) {
                       const Value x = own.in(int8, {1, 24, 24, 48}, Range{-128, 127});
                       const Value w = own.constant(
                           random_tensor(int8, {64, 3, 3, 24}, {-128, 127}, own.random()));
                       own.out(own.emit(op::Conv{WindowSpec{{3, 3}}.over(x), 2},
                                        {own.cast(x, int32), own.cast(w, int32)}));
                     }};
  const std::vector<Tensor> image = grouped.sample().inputs({});
  Executor executor = executor_for(grouped.sample().graph, backend, {.optimization_level = 0});
  EXPECT_EQ(difference(executor.run(image)[0],
                       reference_executor(grouped.sample().graph).run(image)[0], {}),
            "");
}

TEST_P(Rewrites, AnInfinityReachesOnlyItsOwnGroup) {
  EXPECT_EQ(count_reached(float16, {1, 28, 28, 128}, {{3, 3}}, 128, 32, HUGE_VAL), 9 * 4);
}

TEST_P(Rewrites, ANanInAnImageReachesOnlyItsOwnWindows) {
  EXPECT_EQ(count_reached(float16, {1, 40, 40, 3}, {{7, 7}, {2, 2}}, 64, 1, NAN), 4 * 3 * 64);
}

TEST_P(Rewrites, PaddingIsZerosForAnInfiniteWeightToo) {
  const Value x = in(float32, {1, 3, 1}, {1, 2, 3});
  const Value weights = b.constant(float_tensor(float32, {1, 3, 1}, {HUGE_VAL, 1, 1}));
  EXPECT_THAT(result(b.emit(op::Conv{WindowSpec{{3}}.over(x), 1}, {x, weights})),
              ElementsAre(IsNan(), HUGE_VAL, HUGE_VAL));
}

TINFORGE_TEST_ON_DEVICES(Rewrites);

}  // namespace
}  // namespace tinforge::test
