#include "passes/pass_test.hpp"
#include "passes/precision/range_checks.hpp"
#include "passes/storage.hpp"

namespace tinforge::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using enum DataType;

class HalfStorage : public PassTest {
 protected:
  HalfStorage() { policy.storage_type = float16; }

  Value matmul(Value x, double weight) { return b.matmul(x, filled({64, 64}, weight)); }

  LayerGraph stored() {
    LayerGraph graph = fused();
    store_in_half(graph, capabilities, policy);
    return graph;
  }
};

TEST_F(HalfStorage, HalvesWhatLiesBetweenMatMuls) {
  b.out(matmul(b.relu(matmul(b.in({n, 64}), 1)), 1));
  EXPECT_THAT(summaries_of(fused()),
              ElementsAre("matmul : float32", "max : float32", "matmul : float32"));
  EXPECT_THAT(summaries_of(stored()), ElementsAre("copy : float16", "matmul : float16",
                                                  "max : float16", "matmul : float32"));
}

TEST_F(HalfStorage, LeavesASmallKAndWhatThePolicyWidens) {
  b.out(b.matmul(b.in({n, 4}), b.weights({4, 16})));
  b.set_sources({"head"});
  b.out(matmul(b.in({n, 64}), 1));
  policy.widenings["head"] = Widening::whole;
  EXPECT_EQ(to_string(stored()), to_string(fused()));
}

TEST_F(HalfStorage, MarksTheAnchorsThatMayOverflow) {
  b.out(matmul(matmul(b.clip(b.in({n, 64}), 0, 1), 1), 64));
  const LayerGraph graph = stored();
  EXPECT_FALSE(graph.layers.at(1).may_overflow);
  EXPECT_TRUE(graph.layers.at(2).may_overflow);
}

using HalfStorageInPipeline = HalfStorage;

TEST_F(HalfStorageInPipeline, HalvesBetweenMatMulsAndKeepsTheInterface) {
  b.out(linear(b.relu(linear(b.in({n, 16}), 16)), 16));
  EXPECT_THAT(summaries_of(lowered()),
              ElementsAre("copy : float16", "matmul+max : float16", "matmul : float32"));
}

TEST_F(HalfStorageInPipeline, ACopyOfAHalfValueIsHalf) {
  const Value x = linear(b.in({n, 6, 16}), 16);
  b.out(linear(x, 16));
  const Value shuffled =
      b.reshape(b.transpose(b.reshape(x, {n, 2, 3, 16}), {0, 2, 1, 3}), x.shape());
  b.out(b.reduce(ReduceKind::max, b.slice(shuffled, 1, 1, 5), {2}));
  EXPECT_THAT(summaries_of(lowered()),
              ElementsAre("copy : float16", "matmul : float16", "matmul : float32",
                          "copy : float16", "reduce_max : float32"));
}

TEST_F(HalfStorageInPipeline, ATinyLayerScaleDoesNotWidenItsMatMul) {
  const Value x = b.in({n, 16});
  b.out(b.add(b.mul(linear(x, 16), 1e-6), x));
  EXPECT_EQ(lowered().layers.back().anchor_type.dtype, float16);
}

TEST_F(HalfStorageInPipeline, LeavesMaskedScoresWide) {
  const Value masked = b.add(linear(b.in({n, 16}), 16), b.mul(b.in({n, 16}), -3.4e38));
  b.out(b.reduce(ReduceKind::max, masked, {0}));
  b.out(b.reduce(ReduceKind::max, masked, {1}));
  EXPECT_THAT(summaries_of(lowered()), Contains("matmul+mul+add : float32"));
}

TEST_F(HalfStorageInPipeline, LeavesCoordinatesWide) {
  const Value place = b.clip(linear(b.in({n, 16}), 16), 0, 2051);
  b.out(b.cast(place, int64));
  b.out(b.cast(b.add(place, 1), int32));
  EXPECT_THAT(summaries_of(lowered()), Contains("matmul+max+min : float32"));
}

TEST_F(HalfStorageInPipeline, LeavesMatMulsOfIntegersAndOfExtremeWeightsWide) {
  b.out(linear(b.cast(b.in(int64, {n, 16}), float32), 16));
  for (const double scale : {1e6, 1e-7})
    b.out(b.matmul(b.in({n, 16}), b.mul(b.weights({16, 16}), scale)));
  for (const Layer& layer : lowered().layers) {
    for (const Operand& input : layer.inputs) EXPECT_NE(input.dtype, float16) << to_string(layer);
  }
}

class RangeChecks : public HalfStorage {
 protected:
  /// For each layer, whether it checks its result.
  static std::vector<bool> checks_of(const LayerGraph& graph) {
    std::vector<bool> all;
    for (const Layer& layer : graph.layers)
      all.push_back(layer.program && layer.program->steps.back().opcode == Opcode::checked_float16);
    return all;
  }

  Value norm(bool is_centered) {
    return b.emit(op::Normalize{.axes = {1}, .epsilon = 1e-5, .centered = is_centered},
                  {b.in({n, 64})});
  }
};

TEST_F(RangeChecks, AMatMulGetsACheckAndAPoolDoesNot) {
  b.out(b.matmul(b.in(float16, {n, 8}), b.weights(float16, {8, 8})));
  const Value x = b.in(float16, {n, 4, 8});
  b.out(b.emit(op::Pool{WindowSpec{{3}}.over(x), false}, {x}));
  LayerGraph graph = fused();
  EXPECT_THAT(checks_of(graph), ElementsAre(false, false));
  for (Layer& layer : graph.layers) check_stored_range(layer);
  EXPECT_THAT(checks_of(graph), ElementsAre(true, false));
}

TEST_F(RangeChecks, OnlyFiniteOperandsProveAValueFinite) {
  const Value bytes = b.cast(b.in(uint8, {n}), float32);
  EXPECT_TRUE(is_always_finite(b.unary(Opcode::gelu, b.sub(b.mul(bytes, 0.5), 3))));
  EXPECT_TRUE(is_always_finite(b.unary(Opcode::sin, bytes)));
  EXPECT_FALSE(is_always_finite(b.div(bytes, bytes)));
  EXPECT_FALSE(is_always_finite(b.cast(b.mul(bytes, 1000), float16)));
  // Each of these is bounded, but keeps a NaN.
  const Value any = b.in({n});
  EXPECT_FALSE(is_always_finite(b.unary(Opcode::tanh, any)));
  EXPECT_FALSE(is_always_finite(b.clip(any, 0, 6)));
  EXPECT_FALSE(is_always_finite(b.mul(any, 0)));
}

TEST_F(RangeChecks, AnInputAndItsMatMulsMayOverflow) {
  b.out(matmul(b.relu(matmul(b.in({n, 64}), 1)), 1));
  EXPECT_THAT(checks_of(lowered()), ElementsAre(true, true, false));
}

// The norm's rows have an L2 norm of 8, so the first matmul gives about 64, and the next 32,768.
TEST_F(RangeChecks, ANormBoundsTheMatMulsAfterIt) {
  b.out(matmul(b.relu(matmul(b.unary(Opcode::gelu, matmul(norm(true), -1)), 8)), 1));
  EXPECT_THAT(checks_of(lowered()), ElementsAre(false, false, false, false));
}

TEST_F(RangeChecks, LargeWeightsOutgrowANorm) {
  b.out(matmul(b.relu(matmul(norm(false), -1024)), 1));
  EXPECT_THAT(checks_of(lowered()), ElementsAre(false, true, false));
}

TEST_F(RangeChecks, OnlyConstantsClamp) {
  b.out(matmul(b.clip(b.in({n, 64}), 0, 6), 1));
  const Value x = b.in({n, 64});
  b.out(matmul(b.binary(Opcode::min, b.relu(x), b.unary(Opcode::tanh, x)), 1));
  EXPECT_THAT(checks_of(lowered()), ElementsAre(false, false, true, false));
}

}  // namespace
}  // namespace tinforge::test
