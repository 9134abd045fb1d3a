#include "passes/patterns.hpp"

#include "passes/pass_test.hpp"
#include "passes/storage.hpp"

namespace tinforge::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;
using enum DataType;

using Canonical = PassTest;

TEST_F(Canonical, MergesViewsThatStridesCannotFollowOneByOne) {
  const Value merged = b.reshape(b.transpose(b.in({n, 6, 2, 16}), {0, 2, 1, 3}), {n * 2, 6, 16});
  b.out(b.reshape(b.transpose(merged, {0, 2, 1}), {n, 2, 16, 6}));
  EXPECT_THAT(ops_of(before()), ElementsAre("transpose<order=[0,2,3,1]> : float32[n,2,16,6]"));
}

TEST_F(Canonical, ComputesBeforeItBroadcasts) {
  b.out(b.unary(Opcode::exp, b.broadcast_to(b.in({n, 1}), {n, 9})));
  EXPECT_THAT(ops_of(before()), ElementsAre("exp : float32[n,1]", "broadcast : float32[n,9]"));
}

TEST_F(Canonical, SinksATransposeUntilItCancels) {
  b.out(b.transpose(b.relu(b.transpose(b.in({n, 3}), {1, 0})), {1, 0}));
  EXPECT_EQ(names_of(source()), "transpose max transpose");
  EXPECT_THAT(ops_of(before()), ElementsAre("max : float32[n,3]"));
}

TEST_F(Canonical, DropsAFactorOfOneButNotAFloatZero) {
  b.out(b.add(b.mul(b.in({n}), 1), 0));
  EXPECT_EQ(names_of(before()), "add");
}

using RecoverGelu = PassTest;

TEST_F(RecoverGelu, TakesEitherForm) {
  const Value x = b.in({n});
  b.out(b.mul(b.mul(x, b.add(b.unary(Opcode::erf, b.div(x, std::sqrt(2))), 1)), 0.5));
  const Value inner = b.mul(b.add(x, b.mul(b.binary(Opcode::pow, x, 3), 0.044715)), 0.7978845608);
  b.out(b.mul(b.mul(x, 0.5), b.add(b.unary(Opcode::tanh, inner), 1)));
  EXPECT_THAT(ops_of(after(recover_gelu)),
              ElementsAre("gelu : float32[n]", "gelu_tanh : float32[n]"));
}

TEST_F(RecoverGelu, LeavesWhatOnlyLooksLikeGelu) {
  const Value x = b.in({n});
  b.out(b.mul(b.mul(x, b.add(b.unary(Opcode::erf, b.div(x, 1.41)), 1)), 0.5));
  EXPECT_FALSE(fires(recover_gelu));
}

class RecoverAttention : public PassTest {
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
    return b.select(b.in(boolean, {n, 1, 1, 6}), scores(), b.scalar(float32, fill));
  }
};

TEST_F(RecoverAttention, TakesItsScaleMaskAndNanGuard) {
  const Value weights = b.emit(op::Softmax{3}, {b.add(scores(), b.in({n, 1, 1, 6}))});
  attend(b.select(b.unary(Opcode::is_nan, weights), b.scalar(float32, 0), weights));
  EXPECT_EQ(ops_of(after(recover_attention)).back(),
            "attention<scale=0.25 zeroes_nan_rows=true> : float32[n,6,2,16]");
}

TEST_F(RecoverAttention, TakesAMaskThatSelects) {
  attend(b.emit(op::Softmax{3}, {masked(-std::numeric_limits<double>::infinity())}));
  EXPECT_THAT(ops_of(after(recover_attention)).back(), StartsWith("attention"));
}

TEST_F(RecoverAttention, TakesAMaskThatSelectsASmallFill) {
  attend(b.emit(op::Softmax{3}, {masked(-10000)}));
  EXPECT_THAT(ops_of(after(recover_attention)).back(), StartsWith("attention"));
}

TEST_F(RecoverAttention, KeepsWeightsThatAreAnOutput) {
  const Value weights = b.emit(op::Softmax{3}, {scores()});
  b.out(weights);
  attend(weights);
  EXPECT_FALSE(fires(recover_attention));
}

TEST_F(RecoverAttention, LeavesHeadsThatTheBackEndCannotRun) {
  capabilities.max_head_size = 8;
  attend(b.emit(op::Softmax{3}, {scores()}));
  EXPECT_FALSE(fires(recover_attention));
}

class ExpandComposites : public PassTest {
 protected:
  void attend(std::int64_t length) {
    const Shape shape{1, length, 2, 16};
    b.out(b.emit(op::Attention{0.25, false, true},
                 {b.in(shape), b.in(shape), b.in(shape), b.in({1, 1, length, length})}));
  }
};

TEST_F(ExpandComposites, WritesOutASoftmax) {
  b.out(b.emit(op::Softmax{1}, {b.in({n, 8})}));
  EXPECT_EQ(names_of(after(expand_composites)), "reduce sub exp reduce div mul");
}

TEST_F(ExpandComposites, WritesOutOnlyTheAttentionThatIsNotClaimed) {
  attend(6);
  EXPECT_FALSE(fires(expand_composites));
  capabilities.max_head_size = 8;
  EXPECT_THAT(names_of(after(expand_composites)), testing::MatchesRegex(".*matmul.*exp.*matmul.*"));
}

TEST_F(ExpandComposites, SummarisesALargeMaskInTiles) {
  capabilities.mask_tile = 4;
  attend(10);
  const Graph graph = after(expand_composites);
  EXPECT_EQ(to_string(find_op<op::Attention>(graph).inputs.at(4).type()), "uint8[1,1,3,3]");
}

using FlattenMatMul = PassTest;

TEST_F(FlattenMatMul, FoldsBatchAxesIntoRows) {
  b.out(b.matmul(b.in({n, 3, 8}), b.weights({8, 4})));
  EXPECT_THAT(ops_of(before()), ElementsAre("matmul : float32[n,3,4]"));
  EXPECT_THAT(ops_of(after(flatten_matmul)),
              ElementsAre("reshape : float32[3*n,8]", "matmul : float32[3*n,4]",
                          "reshape : float32[n,3,4]"));
}

TEST_F(FlattenMatMul, LeavesABatchOfRightOperands) {
  b.out(b.matmul(b.in({2, 3, 8}), b.weights({2, 8, 4})));
  EXPECT_FALSE(fires(flatten_matmul));
}

using FoldIntoWeights = PassTest;

TEST_F(FoldIntoWeights, ScalesTheWeightsAndTheBias) {
  b.out(b.mul(b.add(b.matmul(b.in({n, 8}), filled({8, 4}, 2)), 5), 3));
  EXPECT_EQ(names_of(before()), "matmul add mul");
  const Graph graph = after(fold_into_weights);
  EXPECT_EQ(names_of(graph), "matmul");
  EXPECT_THAT(values_of(find_op<op::MatMul>(graph).inputs.at(1)), Each(6));
  EXPECT_THAT(values_of(find_op<op::MatMul>(graph).inputs.at(2)), Each(15));
}

TEST_F(FoldIntoWeights, LeavesLargeConstantsAndThoseThatDifferByRow) {
  b.out(b.add(b.matmul(b.in({n, 8}), b.weights({8, 4})), 0x1.8p23));
  b.out(b.mul(b.matmul(b.in({n, 8}), b.weights({8, 4})), 1e6));
  b.out(b.mul(b.matmul(b.in({4, 8}), b.weights({8, 4})), b.weights({4, 1})));
  EXPECT_FALSE(fires(fold_into_weights));
}

TEST_F(FoldIntoWeights, DoesNotFoldIntoAResultThatOthersUse) {
  const Value matmul = b.matmul(b.in({n, 8}), b.weights({8, 8}));
  b.out(matmul);
  b.out(b.mul(matmul, b.weights({8})));
  EXPECT_THAT(ops_of(after(fold_into_weights)),
              ElementsAre("matmul : float32[n,8]", "mul : float32[n,8]"));
}

TEST_F(FoldIntoWeights, FoldsAShiftButNoScaleIntoFloat16) {
  const auto half = [&](const Ints& shape) { return b.weights(float16, shape); };
  const Value matmul = b.matmul(b.in(float16, {n, 8}), half({8, 8}));
  b.out(b.mul(b.add(matmul, half({8})), half({8})));
  EXPECT_THAT(ops_of(after(fold_into_weights)),
              ElementsAre("matmul : float16[n,8]", "mul : float16[n,8]"));
}

using MergeMatMuls = PassTest;

TEST_F(MergeMatMuls, JoinsTheWeightsOfOneInput) {
  const Value x = b.in({n, 16});
  for (const int columns : {8, 16}) b.out(b.matmul(x, b.weights({16, columns})));
  EXPECT_THAT(
      ops_of(after(merge_matmuls)),
      ElementsAre("matmul : float32[n,24]", "slice<starts=[0,0] steps=[1,1]> : float32[n,8]",
                  "slice<starts=[0,8] steps=[1,1]> : float32[n,16]"));
}

TEST_F(MergeMatMuls, LeavesAGatedPairItsEpilogues) {
  const Value x = b.in({n, 16});
  b.out(b.mul(b.relu(b.matmul(x, b.weights({16, 8}))), b.matmul(x, b.weights({16, 8}))));
  EXPECT_FALSE(fires(merge_matmuls));
}

class AbsorbPadding : public PassTest {
 protected:
  Value padded(const Shape& before, const Shape& after, double fill) {
    return b.pad(b.in({n, 5, 5, 8}), before, after, b.scalar(float32, fill));
  }
  void pool(Value x, bool is_max) {
    b.out(b.emit(op::Pool{WindowSpec{{3, 3}}.over(x), is_max}, {x}));
  }
};

TEST_F(AbsorbPadding, AddsZerosToAConvolutionsOwn) {
  const Value x = padded({0, 0, 2, 0}, {0, 1, 3, 0}, 0);
  b.out(b.emit(op::Conv{WindowSpec{{3, 3}}.over(x), 1}, {x, b.weights({4, 3, 3, 8})}));
  const Graph graph = after(absorb_padding);
  EXPECT_EQ(names_of(graph), "conv");
  EXPECT_EQ(std::get<op::Conv>(find_op<op::Conv>(graph).op).window.pads_before, (Shape{1, 3}));
}

TEST_F(AbsorbPadding, LooksThroughAChangeOfLayout) {
  b.out(convolution(padded({0, 0, 1, 1}, {0, 0, 1, 1}, 0), 4, {{3, 3}}));
  EXPECT_EQ(names_of(after(absorb_padding)), "transpose conv transpose");
}

TEST_F(AbsorbPadding, TakesWhatEachPoolIgnores) {
  pool(padded({0, 1, 1, 0}, {0, 1, 1, 0}, 0), false);
  pool(padded({0, 1, 1, 0}, {0, 1, 1, 0}, -HUGE_VAL), true);
  EXPECT_EQ(names_of(after(absorb_padding)), "pool pool");
}

TEST_F(AbsorbPadding, LeavesOtherFillsCropsAndChannels) {
  pool(padded({0, 1, 1, 0}, {0, 1, 1, 0}, 0), true);
  pool(padded({0, -1, 1, 0}, {0, 1, 1, 0}, 0), false);
  pool(padded({0, 1, 1, 0}, {0, 1, -1, 0}, 0), false);
  pool(padded({0, 1, 1, 0}, {0, 1, 1, 1}, 0), false);
  EXPECT_FALSE(fires(absorb_padding));
}

using PadForAnyWeights = PassTest;

TEST_F(PadForAnyWeights, PadsTheInputOfWeightsThatMayNotBeFinite) {
  const Value x = b.in({n, 5, 5, 8});
  b.out(b.emit(op::Conv{WindowSpec{{3, 3}}.over(x), 1}, {x, b.in({4, 3, 3, 8})}));
  EXPECT_THAT(ops_of(after(pad_for_any_weights)),
              ElementsAre(HasSubstr("[n,7,7,8]"), StartsWith("conv")));
}

TEST_F(PadForAnyWeights, LeavesFiniteConstants) {
  b.out(convolution(b.in({n, 8, 5, 5}), 4, {{3, 3}}));
  EXPECT_FALSE(fires(pad_for_any_weights));
}

using ConvolutionAsMatMul = PassTest;

TEST_F(ConvolutionAsMatMul, TakesPatchesIfTheBackEndWantsIt) {
  b.out(convolution(b.in({n, 3, 8, 8}), 16, {{4, 4}, {4, 4}, {}, {0, 0}}));
  EXPECT_FALSE(fires(convolution_as_matmul));
  capabilities.wants_convolutions_as_matmuls = true;
  EXPECT_THAT(ops_of(after(convolution_as_matmul)), Contains("matmul : float32[4*n,16]"));
}

TEST_F(ConvolutionAsMatMul, LeavesWindowsThatOverlap) {
  capabilities.wants_convolutions_as_matmuls = true;
  b.out(convolution(b.in({n, 3, 8, 8}), 16, {{4, 4}, {2, 2}, {}, {0, 0}}));
  EXPECT_FALSE(fires(convolution_as_matmul));
}

class WidenChannels : public PassTest {
 protected:
  WidenChannels() { capabilities.channel_multiple = 8; }

  Pattern widen = [this](Rewriter& r, const Node& node) { return widen_channels(r, node, policy); };
};

TEST_F(WidenChannels, JoinsPixelsWhereChannelsAreFew) {
  policy.storage_type = float16;
  b.out(convolution(b.in({n, 3, 16, 16}), 16, {{7, 7}, {2, 2}}));
  EXPECT_THAT(ops_of(after(widen)),
              Contains(AllOf(StartsWith("conv<window=(kernel=[7,4] strides=[2,1]"),
                             HasSubstr("unread_channels=4"))));
}

TEST_F(WidenChannels, OnlyPadsFewChannelsOfFloat32) {
  b.out(convolution(b.in({n, 3, 16, 16}), 16, {{7, 7}, {2, 2}}));
  EXPECT_THAT(ops_of(after(widen)), Contains(AllOf(StartsWith("pad"), HasSubstr("[n,4,16,16]"))));
}

TEST_F(WidenChannels, PadsTheKOfAnInt8MatMul) {
  b.out(b.emit(op::MatMul{}, {b.in(int8, {n, 20}), b.weights(int8, {20, 8})}));
  EXPECT_THAT(ops_of(after(widen)),
              ElementsAre("pad<before=[0,0]> : int8[n,32]", "matmul : int32[n,8]"));
}

TEST_F(WidenChannels, LeavesWholeMultiplesAndFloatMatMuls) {
  b.out(convolution(b.in({n, 8, 5, 5}), 4, {{3, 3}}));
  b.out(b.matmul(b.in({n, 5}), b.weights({5, 8})));
  EXPECT_FALSE(fires(widen));
}

class ExtendConcatenation : public PassTest {
 protected:
  void grow_to(int count) {
    Values parts;
    for (int i = 0; i < count; ++i) {
      parts.push_back(b.in({n, 2}));
      if (i + 2 >= count) b.out(b.concat(parts, 1));
    }
  }
};

TEST_F(ExtendConcatenation, StartsFromTheEarlierOne) {
  grow_to(5);
  const Graph graph = after(extend_concatenation);
  EXPECT_THAT(to_string(graph), HasSubstr("%6 = concat<axis=1>(%5, %4) : float32[n,10]"));
}

TEST_F(ExtendConcatenation, LeavesFewParts) {
  grow_to(4);
  EXPECT_FALSE(fires(extend_concatenation));
}

using SumByParts = PassTest;

TEST_F(SumByParts, FollowsAStackThatIsFlattened) {
  const Value stack = b.concat({b.in({n, 1, 4}), b.in({n, 2, 4})}, 1);
  b.out(b.reduce(ReduceKind::sum, b.mul(b.in({n, 12}), b.reshape(stack, {n, 12})), {1}));
  EXPECT_EQ(names_of(after(sum_by_parts)), "reshape reshape slice mul reduce slice mul reduce add");
}

TEST_F(SumByParts, LeavesPartsThatAlternateOrLieAlongAnotherAxis) {
  const Value pairs = b.concat({b.in({n, 4, 1}), b.in({n, 4, 1})}, 2);
  b.out(b.reduce(ReduceKind::sum, b.mul(b.reshape(pairs, {n, 8}), b.in({n, 8})), {1}));
  const Value rows = b.concat({b.in({n, 4}), b.in({n, 4})}, 0);
  b.out(b.reduce(ReduceKind::sum, b.mul(rows, b.in({1, 4})), {1}));
  EXPECT_FALSE(fires(sum_by_parts));
}

using SplitLongReduction = PassTest;

std::optional<Value> split_reduction(Rewriter& r, const Node& node) {
  return split_long_reduction(r, node, {});
}

TEST_F(SplitLongReduction, SplitsOneLongSum) {
  b.out(b.reduce(ReduceKind::sum, b.in({1 << 20}), {0}));
  EXPECT_THAT(ops_of(after(split_reduction)),
              Contains("reduce<kind=sum axes=[2]> : float32[1,256,1]"));
}

TEST_F(SplitLongReduction, LeavesShortRowsManyRowsAndFloat16) {
  b.out(b.reduce(ReduceKind::sum, b.in({1 << 16}), {0}));
  b.out(b.reduce(ReduceKind::sum, b.in({32, 1 << 20}), {1}));
  b.out(b.reduce(ReduceKind::sum, b.in(float16, {1 << 20}), {0}));
  EXPECT_FALSE(fires(split_reduction));
}

using UnrollReduction = PassTest;

TEST_F(UnrollReduction, SumsAFewRowsAsSlicesAndStoresNoProduct) {
  b.out(b.reduce(ReduceKind::sum, b.mul(b.in({n, 2, 64}), b.in({n, 2, 64})), {1}));
  EXPECT_THAT(ops_of(after(unroll_reduction)), Each(EndsWith("float32[n,1,64]")));
}

TEST_F(UnrollReduction, LeavesManyTermsAndShortOrLongRows) {
  for (const Shape& shape : {Shape{n, 5, 64}, Shape{n, 2, 8}, Shape{n, 2, 2048}})
    b.out(b.reduce(ReduceKind::sum, b.in(shape), {1}));
  EXPECT_FALSE(fires(unroll_reduction));
}

using TransposeWeights = PassTest;

TEST_F(TransposeWeights, MakesKContiguousInConstantsOnly) {
  b.out(b.matmul(b.in({n, 2}), b.constant(float_tensor(float32, {2, 3}, {1, 2, 3, 4, 5, 6}))));
  b.out(b.matmul(b.in({n, 2}), b.in({2, 3})));
  LayerGraph graph = fused();
  transpose_weights(graph);
  const Operand& weights = graph.layers.at(0).inputs[1];
  EXPECT_EQ(weights.strides, (Shape{1, 2}));
  EXPECT_THAT(to_vector<double>(graph.buffers[weights.buffer].value),
              ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_TRUE(graph.layers.at(1).inputs[1].is_dense());
}

using Pipeline = PassTest;

TEST_F(Pipeline, KeepsConvolutionsChannelsLastAndFoldsBatchNorm) {
  const Value first = convolution(b.in({n, 8, 5, 5}), 8, {{3, 3}});
  const Value normal = b.add(b.mul(first, b.weights({8, 1, 1})), b.weights({8, 1, 1}));
  b.out(convolution(b.relu(normal), 8, {{3, 3}}));
  EXPECT_THAT(ops_of(simplified()),
              ElementsAre(StartsWith("transpose"), StartsWith("conv"), "max : float32[n,5,5,8]",
                          StartsWith("conv"), StartsWith("transpose")));
}

TEST_F(Pipeline, FoldsBiasesAndThenMergesMatMuls) {
  const Value x = b.in({n, 16});
  for (const int columns : {8, 16, 8}) b.out(linear(x, columns));
  EXPECT_THAT(ops_of(simplified()), ElementsAre("matmul : float32[n,32]",
                                                "slice<starts=[0,0] steps=[1,1]> : float32[n,8]",
                                                "slice<starts=[0,8] steps=[1,1]> : float32[n,16]",
                                                "slice<starts=[0,24] steps=[1,1]> : float32[n,8]"));
}

}  // namespace
}  // namespace tinforge::test
