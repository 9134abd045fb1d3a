// Values that a kernel must report, and those that it must let pass.
#include <gmock/gmock.h>
#include <xmmintrin.h>

#include <cmath>

#include "base/convert.hpp"
#include "support/cases.hpp"
#include "support/device_test.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

using enum DataType;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::ThrowsMessage;

class Faults : public DeviceTest {
 protected:
  /// A product by weights of one value.
  Value product(const std::string& name, Value x, double weight) {
    b.set_sources({name});
    return b.matmul(x, b.constant(float_tensor(float32, {16, 16}, std::vector(256, weight))));
  }

  void build(Value y, const PrecisionPolicy& precision = {}) {
    b.out(y);
    executor.emplace(
        build_plan(b.done().graph, backend, {precision, false, 0}, shared_tuning_cache()));
  }

  /// On a row of 16 copies of `value`.
  std::vector<double> run(double value) {
    return to_vector<double>(
        executor->run(std::vector{float_tensor(float32, {1, 16}, std::vector(16, value))})[0]);
  }

  CaseBuilder b{float32, 1};
  std::optional<Executor> executor;
};

TEST_P(Faults, AnOverflowNamesTheFirstLayerThatMeetsIt) {
  const Value hidden = b.relu(product("first", b.in({1, 16}), 1));
  build(product("second", b.unary(Opcode::tanh, product("middle", hidden, 0x1p-13)), 1), {float16});
  EXPECT_THAT([&] { run(4e4); },
              ThrowsMessage<RangeError>(AllOf(HasSubstr("'first'"), HasSubstr("--guard-inputs"))));
  EXPECT_THAT([&] { run(1e6); }, ThrowsMessage<RangeError>(HasSubstr("'first'")));
  EXPECT_THAT(run(2000), Each(16));
}

TEST_P(Faults, WhatFloat32DoesNotHoldEitherIsNoOverflow) {
  build(product("second", b.relu(product("first", b.in({1, 16}), 1)), 1), {float16});
  EXPECT_THAT(run(NAN), Each(IsNan()));
  EXPECT_THAT(run(HUGE_VAL), Each(HUGE_VAL));
  EXPECT_THAT(run(-4e4), Each(0));
}

TEST_P(Faults, AnInfinityHidesNoOverflowBesideIt) {
  const Value x = b.in({1, 16});
  std::vector<double> factors(16, 1);
  factors[1] = 1e38;
  const Value scaled = b.mul(b.mul(x, x), b.in({1, 16}));
  build(product("only", scaled, 1), {float16});
  const auto run_with = [&](double value) {
    executor->run(std::vector{float_tensor(float32, {1, 16}, std::vector(16, value)),
                              float_tensor(float32, {1, 16}, factors)});
  };
  EXPECT_NO_THROW(run_with(200));
  EXPECT_THROW(run_with(300), RangeError);
}

TEST_P(Faults, Bfloat16OverflowsToo) {
  build(product("only", b.in({1, 16}), 0x1p-10), {bfloat16});
  EXPECT_THROW(run(3.4e38), RangeError);
}

TEST_P(Faults, AModelsOwnFloat16MayOverflow) {
  build(b.cast(b.mul(b.in({1, 16}), 2), float16), {float16});
  EXPECT_THAT(run(4e4), Each(HUGE_VAL));
}

TEST_P(Faults, QuantisingSwallowsNoNanAndNoInfinity) {
  const Value hidden = b.relu(product("first", b.in({1, 16}), 1));
  build(product("second", hidden, 1),
        {.quantized_type = int8, .ranges = {{"first", {1}}, {"second", {16}}}});
  for (const double value : {double{NAN}, HUGE_VAL, -HUGE_VAL})
    EXPECT_THAT([&] { run(value); }, ThrowsMessage<RangeError>(HasSubstr("'first'")));
  EXPECT_THAT(run(1), Each(testing::DoubleNear(256, 0.01)));
}

TEST_P(Faults, AnIntegerDivisorOfZeroNamesTheNode) {
  const Value divisor = b.cast(b.in({1, 16}), int32);
  b.set_sources({"ratio"});
  const Value quotient = b.binary(Opcode::div, b.integer(int32, 12), b.checked_divisor(divisor));
  // The padding has no divisors, not even zeros.
  build(b.pad(quotient, {0, 3}, {0, -15}, b.integer(int32, 7)));
  EXPECT_THAT([&] { run(0); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("divided by zero"), HasSubstr("'ratio'"))));
  EXPECT_THAT(run(4), ElementsAre(7, 7, 7, 3));
}

TEST_P(Faults, TheCallersFloatModeChangesNothing) {
  const Tensor tiny = float_tensor(float32, {1, 16}, std::vector(16, 0x1p-140));
  build(b.mul(b.in({1, 16}), 2));
  constexpr unsigned kFlushesSubnormals = 0x8040;
  const unsigned usual = _mm_getcsr();
  _mm_setcsr(usual | kFlushesSubnormals);
  const Tensor doubled = executor->run(std::vector{tiny})[0];
  const unsigned after = _mm_getcsr();
  _mm_setcsr(usual);
  EXPECT_EQ(after & kFlushesSubnormals, kFlushesSubnormals);
  EXPECT_THAT(to_vector<double>(doubled), Each(0x1p-139));
}

TINFORGE_TEST_ON_DEVICES(Faults);

}  // namespace
}  // namespace tinforge::test
