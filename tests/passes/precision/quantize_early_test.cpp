#include "passes/precision/quantize_early.hpp"

#include "passes/pass_test.hpp"

namespace tinforge::test {
namespace {

using enum DataType;

class QuantizeEarly : public PassTest {
 protected:
  Value dequantized(const Shape& shape, double scale) {
    return b.mul(b.sub(b.cast(b.in(uint8, shape), float32), 7), scale);
  }
  Value quantized(Value x, auto scale) {
    return b.cast(b.clip(b.add(b.unary(Opcode::round, b.div(x, scale)), 7), 0, 255), uint8);
  }
};

TEST_F(QuantizeEarly, MovesBytesThatComeBackUnchanged) {
  b.out(quantized(b.slice(dequantized({n, 6}, 0.3), 1, 1, 4), 0.3));
  EXPECT_EQ(names_of(after(drop_requantization)), "slice");
}

TEST_F(QuantizeEarly, KeepsAnotherScaleAndAClamp) {
  b.out(quantized(dequantized({n, 6}, 0.3), 0.31));
  b.out(quantized(b.relu(dequantized({n, 6}, 0.3)), 0.3));
  EXPECT_FALSE(fires(drop_requantization));
}

TEST_F(QuantizeEarly, GivesEachPartItsChannelsScales) {
  const Value scales = b.constant(float_tensor(float32, {3}, {3, 5, 7}));
  b.out(quantized(b.concat({b.in({n, 1}), b.in({n, 2})}, 1), scales));
  const Graph graph = after(quantize_before_joining);
  Value last = find_op<op::Concat>(graph).inputs.at(1);
  EXPECT_EQ(last.dtype(), uint8);
  while (last.as<op::Pointwise>()->opcode != Opcode::div) last = last.input(0);
  EXPECT_THAT(values_of(last.input(1)), testing::ElementsAre(5, 7));
}

TEST_F(QuantizeEarly, LeavesAConcatenationThatOthersRead) {
  const Value joined = b.concat({b.in({n, 1}), b.in({n, 2})}, 1);
  b.out(joined);
  b.out(quantized(joined, 0.3));
  EXPECT_FALSE(fires(quantize_before_joining));
}

}  // namespace
}  // namespace tinforge::test
