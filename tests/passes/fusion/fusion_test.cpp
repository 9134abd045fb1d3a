#include "passes/layer_table.hpp"
#include "passes/pass_test.hpp"
#include "passes/precision/quantize_steps.hpp"

namespace tinforge::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;
using enum DataType;

using Fusion = PassTest;

TEST_F(Fusion, JoinsPointwiseOpsAndReductionsButNoAnchor) {
  const Value x = b.unary(Opcode::exp, b.matmul(b.in({n, 8}), b.weights({8, 8})));
  b.out(b.div(x, b.reduce(ReduceKind::sum, x, {1})));
  EXPECT_EQ(names_of(before()), "matmul exp reduce div");
  EXPECT_THAT(summaries_of(fused()),
              ElementsAre("matmul : float32", "exp+reduce_sum+div : float32"));
}

TEST_F(Fusion, StoresWhatSeveralLayersRead) {
  const Value x = b.unary(Opcode::exp, b.in({n, 8}));
  b.out(b.relu(x));
  b.out(b.add(x, 1));
  EXPECT_THAT(summaries_of(fused()),
              ElementsAre("exp : float32", "max : float32", "add : float32"));
}

TEST_F(Fusion, ViewsPadsAndGathersCostNoLayer) {
  const Value padded = b.pad(b.in({10, 8}), {0, 1}, {0, 1}, b.scalar(float32, 0));
  const Value rows = b.gather(padded, b.checked_indices(b.in(int64, {n}), 10), 0);
  b.out(b.relu(b.slice(b.transpose(rows, {1, 0}), 0, 0, 5, 2)));
  EXPECT_THAT(fused().layers, SizeIs(1));
}

TEST_F(Fusion, AnInterpreterStoresLongArithmeticThatIsBroadcastButNotARowsOwn) {
  capabilities.interprets_programs = true;
  const auto polynomial = [&](Value x) { return b.add(b.mul(b.add(b.mul(x, 3), 1), 5), 2); };
  b.out(b.sub(polynomial(b.in({n, 1})), b.in({n, 64})));
  const Value x = b.in({n, 64});
  b.out(b.sub(x, polynomial(b.reduce(ReduceKind::sum, x, {1}))));
  EXPECT_THAT(summaries_of(fused()), ElementsAre("mul+add : float32", "sub : float32",
                                                 "reduce_sum+mul+add+sub : float32"));
}

TEST_F(Fusion, CostlyWorkIsNotRepeatedAlongABroadcast) {
  b.out(b.add(b.unary(Opcode::exp, b.in({n, 1})), b.in({n, 64})));
  EXPECT_THAT(summaries_of(fused()), ElementsAre("exp : float32", "add : float32"));
}

TEST_F(Fusion, ALongChainIsCutIntoLayers) {
  Value x = b.in({4, 6});
  for (int i = 0; i < 3000; ++i)
    x = b.transpose(b.reshape(b.unary(Opcode::tanh, x), {6, 4}), {1, 0});
  b.out(x);
  EXPECT_GT(fused().layers.size(), 1);
}

class Epilogues : public PassTest {
 protected:
  Value matmul() { return b.matmul(b.in({n, 8}), b.weights({8, 8})); }

  Value to_int8(Value x) { return b.cast(b.unary(Opcode::round, x), int8); }

  Value pool() {
    const Value x = b.in({n, 4, 4, 8});
    return b.emit(op::Pool{WindowSpec{{3, 3}}.over(x), false}, {x});
  }

  static void attach_plain_epilogues(LayerGraph& graph) { attach_epilogues(graph, {}); }

  Lines attached(void (*attach)(LayerGraph&), bool may_approximate = false) {
    LayerGraph graph = fused();
    if (may_approximate) permit_approximation(graph);
    attach(graph);
    return summaries_of(graph);
  }
};

TEST_F(Epilogues, AProgramJoinsTheMatMulThatOnlyItReads) {
  b.out(b.add(b.relu(matmul()), b.in({n, 8})));
  EXPECT_THAT(summaries_of(fused()), ElementsAre("matmul : float32", "max+add : float32"));
  EXPECT_THAT(attached(attach_plain_epilogues), ElementsAre("matmul+max+add : float32"));
}

TEST_F(Epilogues, NotAReductionNorAReaderOfAnOutput) {
  b.out(b.reduce(ReduceKind::sum, matmul(), {1}));
  const Value shared = matmul();
  b.out(shared);
  b.out(b.relu(shared));
  EXPECT_EQ(attached(attach_plain_epilogues), summaries_of(fused()));
}

TEST_F(Epilogues, APoolTakesOnlyAQuantizeStepThatMayApproximate) {
  const Value x = to_int8(pool());
  b.out(b.emit(op::Conv{WindowSpec{{1, 1}}.over(x), 1}, {x, b.weights(int8, {8, 1, 1, 8})}));
  EXPECT_EQ(attached(attach_plain_epilogues), summaries_of(fused()));
  EXPECT_THAT(attached(attach_plain_epilogues, true),
              ElementsAre("pool+round+cast : int8", "conv : int32"));
}

TEST_F(Epilogues, AQuantizeStepThatMayApproximateBecomesAnExtraStore) {
  const Value x = b.unary(Opcode::tanh, b.in({n, 8}));
  b.out(x);
  b.out(b.emit(op::MatMul{}, {to_int8(x), b.weights(int8, {8, 8})}));
  EXPECT_THAT(attached(attach_extra_stores),
              ElementsAre("tanh : float32", "round+cast : int8", "matmul : int32"));
  EXPECT_THAT(attached(attach_extra_stores, true),
              ElementsAre("tanh+round+cast : float32 : int8", "matmul : int32"));
}

TEST_F(Epilogues, EachCastOfAResultBecomesAnExtraStore) {
  b.out(b.unary(Opcode::tanh, b.in({n, 8})));
  LayerGraph graph = fused();
  const Operand result = graph.layers[0].outputs[0];
  for (const DataType half : {float16, bfloat16}) {
    graph.buffers.push_back({Buffer::Kind::activation, {half, result.shape}});
    const Operand twin = dense_operand(std::ssize(graph.buffers) - 1, graph.buffers.back().type);
    graph.layers.push_back(copy_layer(result, twin, {}));
  }
  attach_extra_stores(graph);
  EXPECT_THAT(summaries_of(graph), ElementsAre("tanh+cast : float32 : float16 : bfloat16"));
}

class InPlace : public PassTest {
 protected:
  Value scatter(Value data) {
    return b.emit(op::Scatter{}, {data, b.in(int64, {2}), b.in({2, 8})});
  }

  std::vector<bool> scatters_in_place() {
    LayerGraph graph = fused();
    write_in_place(graph);
    std::vector<bool> all;
    for (const Layer& layer : graph.layers) {
      if (!layer.as<op::Scatter>()) continue;
      EXPECT_EQ(layer.is_in_place, layer.inputs[0].buffer == layer.outputs[0].buffer);
      all.push_back(layer.is_in_place);
    }
    return all;
  }
};

TEST_F(InPlace, AChainOfScattersCopiesOnlyTheCallersInput) {
  b.out(scatter(scatter(scatter(b.in({n, 8})))));
  EXPECT_THAT(scatters_in_place(), ElementsAre(false, true, true));
}

TEST_F(InPlace, DataThatIsReadLaterOrIsAnOutputStays) {
  const Value data = b.relu(b.in({n, 8}));
  b.out(b.add(scatter(data), data));
  const Value output = b.relu(b.in({n, 8}));
  b.out(output);
  b.out(scatter(output));
  EXPECT_THAT(scatters_in_place(), ElementsAre(false, false));
}

using FusionInPipeline = PassTest;

TEST_F(FusionInPipeline, ANormWrittenOutIsTheSameLayerAsTheComposite) {
  const Value x = b.in({n, 64});
  const Value centered = b.sub(x, b.mean(x, {1}));
  const Value variance = b.mean(b.binary(Opcode::pow, centered, 2), {1});
  b.out(b.div(centered, b.unary(Opcode::sqrt, b.add(variance, 1e-5))));
  b.out(b.emit(op::Normalize{{1}, 1e-5, true}, {b.in({n, 64})}));
  const LayerGraph graph = lowered();
  ASSERT_THAT(graph.layers, SizeIs(2));
  for (const Layer& layer : graph.layers) {
    EXPECT_EQ(layer.program->extents, (Shape{n, 64}));
    EXPECT_EQ(layer.program->row_axes, 1);
  }
}

TEST_F(FusionInPipeline, BiasActivationAndResidualJoinTheMatMul) {
  const Value x = b.in({n, 7, 16});
  b.out(b.add(b.unary(Opcode::gelu, linear(x, 16)), x));
  EXPECT_THAT(summaries_of(lowered()), ElementsAre("matmul+gelu+add : float32"));
}

TEST_F(FusionInPipeline, MatMulsWriteStraightIntoAConcatenation) {
  b.out(b.concat({b.relu(linear(b.in({n, 8}), 8)), linear(b.in({n, 8}), 24)}, 1));
  EXPECT_THAT(summaries_of(lowered()), ElementsAre("matmul+max : float32", "matmul : float32"));
}

TEST_F(FusionInPipeline, AGrowingConcatenationCopiesItsPartsTogether) {
  Values parts{b.in({n, 8})};
  for (int i = 0; i < 12; ++i) {
    b.set_sources({std::to_string(i)});
    parts.push_back(linear(b.relu(b.concat(parts, 1)), 8));
  }
  b.out(parts.back());
  const LayerGraph graph = lowered();
  EXPECT_LE(graph.layers.size(), 3 * 12);
  for (const Layer& layer : graph.layers) EXPECT_LE(layer.sources.size(), 3);
}

TEST_F(FusionInPipeline, ANormStaysWholeBeforeARoll) {
  const Value x = b.emit(op::Normalize{{2}, 1e-5, true}, {b.in({n, 8, 64})});
  b.out(b.concat({b.slice(x, 1, 3, 5), b.slice(x, 1, 0, 3)}, 1));
  EXPECT_THAT(lowered().layers, SizeIs(2));
}

TEST_F(FusionInPipeline, AGroupNormBetweenConvolutionsIsOneLayer) {
  policy.storage_type = float16;
  const Value x = convolution(b.in({n, 8, 6, 6}), 40, {{3, 3}});
  const Value normal = b.emit(op::Normalize{{2}, 1e-5, true}, {b.reshape(x, {n, 4, 360})});
  b.out(b.add(convolution(b.reshape(normal, x.shape()), 40, {{3, 3}}), x));
  EXPECT_THAT(summaries_of(lowered()),
              ElementsAre("copy : float16", "conv : float16", HasSubstr("rsqrt : float16"),
                          "conv+add : float32"));
}

TEST_F(FusionInPipeline, AttentionReadsTheMergedMatMulInPlace) {
  const Value x = b.in({n, 6, 32});
  Values operands;
  for (int i = 0; i < 3; ++i) operands.push_back(b.reshape(linear(x, 32), {n, 6, 2, 16}));
  b.out(linear(b.reshape(b.emit(op::Attention{0.25, false}, operands), {n, 6, 32}), 32));
  EXPECT_THAT(summaries_of(lowered()),
              ElementsAre("matmul : float32", "attention : float32", "matmul : float32"));
}

TEST_F(FusionInPipeline, LayersKeepTheNamesOfTheirNodes) {
  Value x = b.in({n, 8});
  b.set_sources({"matmul"});
  x = b.matmul(x, b.weights({8, 8}));
  b.set_sources({"bias"});
  x = b.add(x, b.weights({8}));
  b.set_sources({"relu"});
  b.out(b.relu(x));
  EXPECT_THAT(lowered().layers.at(0).sources, ElementsAre("matmul", "bias", "relu"));
}

}  // namespace
}  // namespace tinforge::test
