#include "passes/pass_test.hpp"

namespace tinforge::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

using Fusion = PassTest;

TEST_F(Fusion, ANormWrittenOutIsTheSameLayerAsTheComposite) {
  const Value x = b.in({n, 64});
  const Value centered = b.sub(x, b.mean(x, {1}));
  const Value variance = b.mean(b.binary(Opcode::pow, centered, 2), {1});
  b.out(b.div(centered, b.unary(Opcode::sqrt, b.add(variance, 1e-5))));
  b.out(b.emit(op::Normalize{{1}, 1e-5, true}, {b.in({n, 64})}));
  const LayerGraph graph = layers_after();
  ASSERT_THAT(graph.layers, SizeIs(2));
  for (const Layer& layer : graph.layers) {
    EXPECT_EQ(layer.program->extents, (Shape{n, 64}));
    EXPECT_EQ(layer.program->row_axes, 1);
  }
}

TEST_F(Fusion, ViewsPadsAndGathersCostNoLayer) {
  const Value padded = b.pad(b.in({10, 8}), {0, 1}, {0, 1}, b.scalar(DataType::float32, 0));
  const Value rows = b.gather(padded, b.checked_indices(b.in(DataType::int64, {n}), 10), 0);
  b.out(b.relu(b.slice(b.transpose(rows, {1, 0}), 0, 0, 5, 2)));
  EXPECT_THAT(layers_after().layers, SizeIs(1));
}

TEST_F(Fusion, BiasActivationAndResidualJoinTheProduct) {
  const Value x = b.in({n, 7, 16});
  b.out(b.add(b.unary(Opcode::gelu, linear(x, 16)), x));
  EXPECT_THAT(summaries_after(), ElementsAre("matmul+gelu+add : float32"));
}

TEST_F(Fusion, ProductsWriteStraightIntoAConcatenation) {
  b.out(b.concat({b.relu(linear(b.in({n, 8}), 8)), linear(b.in({n, 8}), 24)}, 1));
  EXPECT_THAT(summaries_after(), ElementsAre("matmul+max : float32", "matmul : float32"));
}

TEST_F(Fusion, AGrowingConcatenationCopiesItsPartsTogether) {
  Values parts{b.in({n, 8})};
  for (int i = 0; i < 12; ++i) {
    b.set_sources({std::to_string(i)});
    parts.push_back(linear(b.relu(b.concat(parts, 1)), 8));
  }
  b.out(parts.back());
  const LayerGraph graph = layers_after();
  EXPECT_LE(graph.layers.size(), 3 * 12);
  for (const Layer& layer : graph.layers) EXPECT_LE(layer.sources.size(), 3);
}

TEST_F(Fusion, ANormStaysWholeBeforeARoll) {
  const Value x = b.emit(op::Normalize{{2}, 1e-5, true}, {b.in({n, 8, 64})});
  b.out(b.concat({b.slice(x, 1, 3, 5), b.slice(x, 1, 0, 3)}, 1));
  EXPECT_THAT(layers_after().layers, SizeIs(2));
}

TEST_F(Fusion, AGroupNormBetweenConvolutionsIsOneLayer) {
  const Value x = convolution(b.in({n, 8, 6, 6}), 40, {{3, 3}});
  const Value normal = b.emit(op::Normalize{{2}, 1e-5, true}, {b.reshape(x, {n, 4, 360})});
  b.out(b.add(convolution(b.reshape(normal, x.shape()), 40, {{3, 3}}), x));
  EXPECT_THAT(summaries_after(DataType::float16),
              ElementsAre("copy : float16", "conv : float16", HasSubstr("rsqrt : float16"),
                          "conv+add : float32"));
}

TEST_F(Fusion, CostlyWorkIsNotRepeatedAlongABroadcast) {
  b.out(b.add(b.unary(Opcode::exp, b.in({n, 1})), b.in({n, 64})));
  EXPECT_THAT(summaries_after(), ElementsAre("exp : float32", "add : float32"));
}

TEST_F(Fusion, AttentionReadsTheMergedProductInPlace) {
  const Value x = b.in({n, 6, 32});
  Values operands;
  for (int i = 0; i < 3; ++i) operands.push_back(b.reshape(linear(x, 32), {n, 6, 2, 16}));
  b.out(linear(b.reshape(b.emit(op::Attention{0.25, false}, operands), {n, 6, 32}), 32));
  EXPECT_THAT(summaries_after(),
              ElementsAre("matmul : float32", "attention : float32", "matmul : float32"));
}

TEST_F(Fusion, LayersKeepTheNamesOfTheirNodes) {
  Value x = b.in({n, 8});
  b.set_sources({"product"});
  x = b.matmul(x, b.weights({8, 8}));
  b.set_sources({"bias"});
  x = b.add(x, b.weights({8}));
  b.set_sources({"relu"});
  b.out(b.relu(x));
  EXPECT_THAT(layers_after().layers.at(0).sources, ElementsAre("product", "bias", "relu"));
}

TEST_F(Fusion, ALongChainIsCutIntoLayers) {
  Value x = b.in({4, 6});
  for (int i = 0; i < 3000; ++i)
    x = b.transpose(b.reshape(b.unary(Opcode::tanh, x), {6, 4}), {1, 0});
  b.out(x);
  EXPECT_GT(layers_after().layers.size(), 1);
}

using HalfStorage = PassTest;

TEST_F(HalfStorage, NarrowsBetweenProductsAndKeepsTheInterface) {
  b.out(linear(b.relu(linear(b.in({n, 16}), 16)), 16));
  EXPECT_THAT(summaries_after(DataType::float16),
              ElementsAre("copy : float16", "matmul+max : float16", "matmul : float32"));
}

TEST_F(HalfStorage, ACopyOfANarrowValueIsNarrow) {
  const Value x = linear(b.in({n, 6, 16}), 16);
  b.out(linear(x, 16));
  const Value shuffled =
      b.reshape(b.transpose(b.reshape(x, {n, 2, 3, 16}), {0, 2, 1, 3}), x.shape());
  b.out(b.reduce(ReduceKind::max, b.slice(shuffled, 1, 1, 5), {2}));
  EXPECT_THAT(summaries_after(DataType::float16),
              ElementsAre("copy : float16", "matmul : float16", "matmul : float32",
                          "copy : float16", "reduce_max : float32"));
}

TEST_F(HalfStorage, ATinyLayerScaleDoesNotWidenItsProduct) {
  const Value x = b.in({n, 16});
  b.out(b.add(b.mul(linear(x, 16), 1e-6), x));
  EXPECT_EQ(layers_after(DataType::float16).layers.back().anchor_type.dtype, DataType::float16);
}

TEST_F(HalfStorage, LeavesMaskedScoresWide) {
  const Value masked = b.add(linear(b.in({n, 16}), 16), b.mul(b.in({n, 16}), -3.4e38));
  b.out(b.reduce(ReduceKind::max, masked, {0}));
  b.out(b.reduce(ReduceKind::max, masked, {1}));
  EXPECT_THAT(summaries_after(DataType::float16), Contains("matmul+mul+add : float32"));
}

TEST_F(HalfStorage, LeavesCoordinatesWide) {
  const Value place = b.clip(linear(b.in({n, 16}), 16), 0, 2051);
  b.out(b.cast(place, DataType::int64));
  b.out(b.cast(b.add(place, 1), DataType::int32));
  EXPECT_THAT(summaries_after(DataType::float16), Contains("matmul+max+min : float32"));
}

TEST_F(HalfStorage, LeavesProductsOfIntegersAndOfExtremeWeightsWide) {
  b.out(linear(b.cast(b.in(DataType::int64, {n, 16}), DataType::float32), 16));
  for (const double scale : {1e6, 1e-7})
    b.out(b.matmul(b.in({n, 16}), b.mul(b.weights({16, 16}), scale)));
  for (const Layer& layer : layers_after(DataType::float16).layers) {
    for (const Operand& input : layer.inputs)
      EXPECT_NE(input.dtype, DataType::float16) << to_string(layer);
  }
}

}  // namespace
}  // namespace tinforge::test
