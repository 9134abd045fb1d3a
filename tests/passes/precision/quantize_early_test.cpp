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

TEST_F(QuantizeEarly, StepsMoveBeforeAReshapeOfATranspose) {
  const Value grouped = b.reshape(b.transpose(b.in({n, 5, 6}), {0, 2, 1}), {n, 2, 15});
  b.out(quantized(grouped, 0.3));
  EXPECT_EQ(names_of(after(quantize_before_reordering)),
            "div round add max min cast transpose reshape");
}

TEST_F(QuantizeEarly, PoolsBytesOnlyWhereTheirOrderAndThePaddingAllow) {
  capabilities.folds_windows_directly = true;
  for (const auto& [scale, padding] : {std::pair(0.3, 1), {-0.3, 1}, {0.0, 1}, {0.3, 3}}) {
    const Value x = dequantized({n, 9, 16}, scale);
    b.out(b.emit(op::Pool{WindowSpec{{3}, {}, {}, {padding}}.over(x), true}, {x}));
  }
  EXPECT_EQ(names_of(after(pool_before_dequantizing)),
            "pool cast sub mul cast sub mul pool cast sub mul pool cast sub mul pool");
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
