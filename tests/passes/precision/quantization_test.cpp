#include "passes/pass_test.hpp"
#include "passes/precision/integer_matmul.hpp"
#include "passes/precision/quantize.hpp"
#include "passes/precision/quantize_steps.hpp"
#include "passes/precision/weight_only.hpp"

namespace tinforge::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using enum DataType;

class QuantizationTest : public PassTest {
 protected:
  QuantizationTest() { capabilities.multiplies_bytes = true; }

  Value dequantized(Value x, double scale) { return b.mul(b.cast(x, float32), scale); }

  /// The types of the last matmul's operands.
  static Lines operands_of(const Graph& graph) {
    Lines types;
    const auto matmul =
        std::ranges::find_if(graph.nodes, [](const auto& node) { return is_matmul(node->op); });
    for (const Value& input : (*matmul)->inputs) types.push_back(to_string(input.type()));
    return types;
  }
};

class Quantize : public QuantizationTest {
 protected:
  Quantize() {
    policy.quantized_type = int8;
    policy.ranges["dense"].high = 4;
  }

  void dense(Value x, const std::string& name = "dense") {
    b.set_sources({name});
    b.out(b.matmul(x, filled({x.dim(1).value(), 4}, -0.5)));
  }

  Graph quantized() { return quantize(before(), capabilities, policy); }
};

TEST_F(Quantize, ChecksClampsAndRoundsTheInputAndScalesTheAccumulators) {
  dense(b.in({n, 8}));
  const Graph graph = quantized();
  EXPECT_EQ(names_of(graph), "mul checked_finite max min round cast matmul cast mul add");
  EXPECT_THAT(operands_of(graph), ElementsAre("int8[n,8]", "int8[8,4]"));
  EXPECT_THAT(values_of(find_op<op::MatMul>(graph).inputs[1]), Each(-127));
}

TEST_F(Quantize, AnInputThatIsFiniteAndNeverNegativeIsUnsignedAndUnchecked) {
  dense(b.relu(b.cast(b.in(int8, {n, 8}), float32)));
  const Graph graph = quantized();
  EXPECT_EQ(names_of(graph), "cast max mul min round cast matmul cast mul add");
  EXPECT_EQ(operands_of(graph)[0], "uint8[n,8]");
}

TEST_F(Quantize, Float8IsMultipliedAsFloatsUnlessTheBackEndHasIt) {
  policy.quantized_type = float8_e4m3fn;
  dense(b.in({n, 8}));
  EXPECT_THAT(operands_of(quantized()), ElementsAre("float32[n,8]", "float32[8,4]"));
  capabilities.multiplies_float8 = true;
  EXPECT_EQ(find_op<op::MatMul>(quantized()).inputs[1].dtype(), float8_e4m3fn);
}

TEST_F(Quantize, LeavesFewChannelsAndWhatIsUncalibratedOrWidened) {
  dense(b.in({n, 4}));
  dense(b.in({n, 8}), "uncalibrated");
  dense(b.in({n, 8}), "widened");
  policy.ranges["widened"].high = 4;
  policy.widenings["widened"] = Widening::unquantized;
  EXPECT_EQ(names_of(quantized()), "matmul matmul matmul");
}

using WeightOnly = QuantizationTest;

TEST_F(WeightOnly, KeepsTheWeightsWithAScaleForEachBlock) {
  const Value bytes = b.constant(random_tensor(uint8, {2, 8, 4}, {0, 255}, b.random()));
  const Value weights = b.mul(b.cast(bytes, float32), b.weights({2, 1, 4}));
  b.out(b.matmul(b.in({n, 16}), b.reshape(weights, {16, 4})));
  EXPECT_THAT(operands_of(before()), ElementsAre("float32[n,16]", "float32[16,4]"));
  EXPECT_THAT(
      operands_of(after(keep_weights_quantized)),
      ElementsAre("float32[n,16]", "uint8[16,4]", "float32[4]", "float32[2,4]", "float32[1,4]"));
  capabilities.multiplies_bytes = false;
  EXPECT_FALSE(fires(keep_weights_quantized));
}

TEST_F(WeightOnly, SmallSignedWeightsTakeFourBits) {
  const Value bytes = b.constant(random_tensor(int8, {16, 4}, {-8, 7}, b.random()));
  b.out(b.matmul(b.in({n, 16}), dequantized(bytes, 0.25)));
  const Graph graph = after(keep_weights_quantized);
  EXPECT_EQ(operands_of(graph).at(1), "uint4[16,4]");
  EXPECT_THAT(values_of(find_op<op::WeightOnlyMatMul>(graph).inputs.back()), Each(8));
}

TEST_F(WeightOnly, LeavesAScaleForEachWeightAndWeightsThatAreInputs) {
  b.out(b.matmul(b.in({n, 16}),
                 b.mul(b.cast(b.weights(int8, {16, 4}), float32), b.weights({16, 4}))));
  b.out(b.matmul(b.in({n, 16}), dequantized(b.in(int8, {16, 4}), 0.25)));
  EXPECT_FALSE(fires(keep_weights_quantized));
}

class IntegerMatMul : public QuantizationTest {
 protected:
  void multiply(std::int64_t k_size, double zero) {
    Value x = b.cast(b.in(uint8, {n, k_size}), float32);
    if (zero != 0) x = b.sub(x, zero);
    b.out(b.matmul(b.mul(x, 0.5), dequantized(b.weights(int8, {k_size, 4}), 0.25)));
  }
};

TEST_F(IntegerMatMul, MovesTheScalesAfterTheAccumulators) {
  multiply(8, 0);
  EXPECT_EQ(names_of(before()), "cast mul matmul");
  const Graph graph = after(recover_integer_matmul);
  EXPECT_THAT(ops_of(graph),
              ElementsAre("matmul : int32[n,4]", "cast : float32[n,4]", "mul : float32[n,4]"));
  EXPECT_THAT(values_of(graph.outputs[0].value.input(1)), Each(0.125));
  capabilities.multiplies_bytes = false;
  EXPECT_FALSE(fires(recover_integer_matmul));
}

TEST_F(IntegerMatMul, SubtractsTheZeroPointFromTheAccumulators) {
  multiply(8, 128);
  EXPECT_EQ(names_of(after(recover_integer_matmul)), "matmul sub cast mul");
}

TEST_F(IntegerMatMul, LeavesAFractionalZeroPointAndAKThatCouldOverflow) {
  multiply(8, 0.5);
  multiply(40000, 0);
  EXPECT_FALSE(fires(recover_integer_matmul));
}

using FoldFactors = QuantizationTest;

TEST_F(FoldFactors, MovesAFactorThroughReluIntoTheScaleAndBias) {
  b.out(b.mul(b.relu(b.add(b.mul(b.in({n, 4}), 3), 5)), 2));
  EXPECT_EQ(names_of(before()), "mul add max mul");
  const Graph graph = after(fold_factors);
  ASSERT_EQ(names_of(graph), "mul add max");
  const Value sum = graph.outputs[0].value.input(0);
  EXPECT_THAT(values_of(sum.input(1)), Each(10));
  EXPECT_THAT(values_of(sum.input(0).input(1)), Each(6));
}

TEST_F(FoldFactors, LeavesANegativeFactorAndOneThatNoConstantAbsorbs) {
  b.out(b.mul(b.relu(b.mul(b.in({n, 4}), 3)), -2));
  b.out(b.mul(b.relu(b.in({n, 4})), 2));
  EXPECT_FALSE(fires(fold_factors));
}

using QuantizeSteps = QuantizationTest;

TEST_F(QuantizeSteps, OnlyOneThatFeedsAnInt8MatMulMayApproximate) {
  const auto to_int8 = [&] { return b.cast(b.unary(Opcode::round, b.in({n, 8})), int8); };
  b.out(to_int8());
  b.out(b.emit(op::MatMul{}, {to_int8(), b.weights(int8, {8, 4})}));
  LayerGraph graph = fused();
  EXPECT_EQ(count_unabsorbed_pairs(graph), 1);
  permit_approximation(graph);
  EXPECT_FALSE(only_quantizes(graph.layers.at(0)));
  EXPECT_TRUE(only_quantizes(graph.layers.at(1)));
}

}  // namespace
}  // namespace tinforge::test
