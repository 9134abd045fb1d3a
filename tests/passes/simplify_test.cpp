#include <cmath>
#include <limits>

#include "passes/pass_test.hpp"

namespace tinforge::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Simplify : public PassTest {
 protected:
  Value heads(const Axes& order) {
    return b.transpose(b.reshape(b.in({n, 6, 32}), {n, 6, 2, 16}), order);
  }
  Value scores() {
    return b.matmul(b.mul(heads({0, 2, 1, 3}), 0.5), b.mul(heads({0, 2, 3, 1}), 0.5));
  }
  void attend(Value weights) {
    b.out(b.transpose(b.matmul(weights, heads({0, 2, 1, 3})), {0, 2, 1, 3}));
  }
  Value masked(double fill) {
    return b.select(b.in(DataType::boolean, {n, 1, 1, 6}), scores(),
                    b.scalar(DataType::float32, fill));
  }
};

TEST_F(Simplify, MergesViewsThatStridesCannotFollowOneByOne) {
  const Value merged = b.reshape(b.transpose(b.in({n, 6, 2, 16}), {0, 2, 1, 3}), {n * 2, 6, 16});
  b.out(b.reshape(b.transpose(merged, {0, 2, 1}), {n, 2, 16, 6}));
  EXPECT_THAT(ops_after(), ElementsAre("transpose<order=[0,2,3,1]> : float32[n,2,16,6]"));
}

TEST_F(Simplify, ComputesBeforeItBroadcasts) {
  b.out(b.unary(Opcode::exp, b.broadcast_to(b.in({n, 1}), {n, 9})));
  EXPECT_THAT(ops_after(), ElementsAre("exp : float32[n,1]", "broadcast : float32[n,9]"));
}

TEST_F(Simplify, KeepsConvolutionsChannelsLastAndFoldsBatchNorm) {
  const Value first = convolution(b.in({n, 8, 5, 5}), 8, {{3, 3}});
  const Value normal = b.add(b.mul(first, b.weights({8, 1, 1})), b.weights({8, 1, 1}));
  b.out(convolution(b.relu(normal), 8, {{3, 3}}));
  EXPECT_THAT(ops_after(),
              ElementsAre(StartsWith("transpose"), StartsWith("conv"), "max : float32[n,5,5,8]",
                          StartsWith("conv"), StartsWith("transpose")));
}

TEST_F(Simplify, DoesNotFoldIntoAResultThatOthersUse) {
  const Value matmul = b.matmul(b.in({n, 8}), b.weights({8, 8}));
  b.out(matmul);
  b.out(b.mul(matmul, b.weights({8})));
  EXPECT_THAT(ops_after(), ElementsAre("matmul : float32[n,8]", "mul : float32[n,8]"));
}

TEST_F(Simplify, MergesProductsOfOneTensor) {
  const Value x = b.in({n, 16});
  for (const int columns : {8, 16, 8}) b.out(linear(x, columns));
  EXPECT_THAT(ops_after(), ElementsAre("matmul : float32[n,32]",
                                       "slice<starts=[0,0] steps=[1,1]> : float32[n,8]",
                                       "slice<starts=[0,8] steps=[1,1]> : float32[n,16]",
                                       "slice<starts=[0,24] steps=[1,1]> : float32[n,8]"));
}

TEST_F(Simplify, TurnsPatchesIntoAProduct) {
  capabilities.wants_convolutions_as_matmuls = true;
  b.out(convolution(b.in({n, 3, 8, 8}), 16, {{4, 4}, {4, 4}, {}, {0, 0}}));
  EXPECT_THAT(ops_after(), Contains("matmul : float32[4*n,16]"));
}

TEST_F(Simplify, JoinsPixelsWhereChannelsAreFew) {
  capabilities.channel_multiple = 8;
  b.out(convolution(b.in({n, 3, 16, 16}), 16, {{7, 7}, {2, 2}}));
  EXPECT_THAT(ops_after(DataType::float16),
              Contains(AllOf(StartsWith("conv<window=(kernel=[7,4] strides=[2,1]"),
                             HasSubstr("unread_channels=4"))));
}

TEST_F(Simplify, OnlyPadsFewChannelsOfFloat32) {
  capabilities.channel_multiple = 8;
  b.out(convolution(b.in({n, 3, 16, 16}), 16, {{7, 7}, {2, 2}}));
  EXPECT_THAT(ops_after(), Contains(AllOf(StartsWith("pad"), HasSubstr("[n,4,16,16]"))));
}

TEST_F(Simplify, PadsTheInputOfWeightsThatMayNotBeFinite) {
  const Value x = b.in({n, 5, 5, 8});
  b.out(b.emit(op::Conv{WindowSpec{{3, 3}}.over(x), 1}, {x, b.in({4, 3, 3, 8})}));
  EXPECT_THAT(ops_after(), ElementsAre(HasSubstr("[n,7,7,8]"), StartsWith("conv")));
}

TEST_F(Simplify, FoldsAShiftButNoScaleIntoFloat16) {
  const auto half = [&](const Ints& shape) { return b.weights(DataType::float16, shape); };
  const Value matmul = b.matmul(b.in(DataType::float16, {n, 8}), half({8, 8}));
  b.out(b.mul(b.add(matmul, half({8})), half({8})));
  EXPECT_THAT(ops_after(), ElementsAre("matmul : float16[n,8]", "mul : float16[n,8]"));
}

TEST_F(Simplify, RecoversGeluInEitherForm) {
  const Value x = b.in({n});
  b.out(b.mul(b.mul(x, b.add(b.unary(Opcode::erf, b.div(x, std::sqrt(2))), 1)), 0.5));
  const Value inner = b.mul(b.add(x, b.mul(b.binary(Opcode::pow, x, 3), 0.044715)), 0.7978845608);
  b.out(b.mul(b.mul(x, 0.5), b.add(b.unary(Opcode::tanh, inner), 1)));
  EXPECT_THAT(ops_after(), ElementsAre("gelu : float32[n]", "gelu_tanh : float32[n]"));
}

TEST_F(Simplify, LeavesWhatOnlyLooksLikeGelu) {
  const Value x = b.in({n});
  b.out(b.mul(b.mul(x, b.add(b.unary(Opcode::erf, b.div(x, 1.41)), 1)), 0.5));
  EXPECT_THAT(ops_after(), Contains("erf : float32[n]"));
}

TEST_F(Simplify, RecoversAttentionWithItsScaleMaskAndNanGuard) {
  const Value weights = b.emit(op::Softmax{3}, {b.add(scores(), b.in({n, 1, 1, 6}))});
  attend(b.select(b.unary(Opcode::is_nan, weights), b.scalar(DataType::float32, 0), weights));
  EXPECT_EQ(ops_after().back(), "attention<scale=0.25 zeroes_nan_rows=true> : float32[n,6,2,16]");
}

TEST_F(Simplify, RecoversAttentionThatSelectsItsMask) {
  attend(b.emit(op::Softmax{3}, {masked(-std::numeric_limits<double>::infinity())}));
  EXPECT_THAT(ops_after().back(), StartsWith("attention"));
}

TEST_F(Simplify, RecoversAttentionThatSelectsASmallFill) {
  attend(b.emit(op::Softmax{3}, {masked(-10000)}));
  EXPECT_THAT(ops_after().back(), StartsWith("attention"));
}

TEST_F(Simplify, KeepsWeightsThatAreAnOutput) {
  const Value weights = b.emit(op::Softmax{3}, {scores()});
  b.out(weights);
  attend(weights);
  EXPECT_THAT(ops_after(), Not(Contains(StartsWith("attention"))));
}

TEST_F(Simplify, SplitsOneLongSum) {
  b.out(b.reduce(ReduceKind::sum, b.in({1 << 20}), {0}));
  EXPECT_THAT(ops_after(), Contains("reduce<kind=sum axes=[2]> : float32[1,256,1]"));
}

}  // namespace
}  // namespace tinforge::test
