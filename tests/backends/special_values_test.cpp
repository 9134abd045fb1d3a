#include <cmath>
#include <limits>

#include "base/convert.hpp"
#include "support/cases.hpp"
#include "support/device_test.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Both signs of the limits and of every eighth power of ten, and a fine sweep around zero.
std::vector<double> awkward_numbers() {
  std::vector<double> numbers{0, kNan, HUGE_VAL, 3.4e38, 1e-40, 65504, 65520, 8388609, 88.5, 100};
  for (int power = -280; power <= 280; ++power) numbers.push_back(std::pow(10, power / 8.0));
  for (int step = 1; step <= 1280; ++step) numbers.push_back(step / 128.0);
  for (const double number : std::vector(numbers)) numbers.push_back(-number);
  return numbers;
}

class SpecialValues : public DeviceTest {
 protected:
  void expect_agreement(const std::function<void(CaseBuilder&)>& build,
                        const std::vector<Tensor>& inputs, Tolerance tolerance) {
    const Case graph{.precision = {DataType::float32}, .build = build};
    const std::vector<Tensor> expected = reference_executor(graph.sample().graph).run(inputs);
    const std::vector<Tensor> actual = executor_for(graph.sample().graph, backend).run(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(difference(actual[i], expected[i], tolerance), "") << "output " << i;
    }
  }

  std::vector<double> numbers = awkward_numbers();
  Tensor sweep = float_tensor(DataType::float32, {std::ssize(numbers)}, numbers);
};

TEST_P(SpecialValues, FunctionsAreAccurateEverywhere) {
  for (auto code = static_cast<int>(Opcode::neg); code < static_cast<int>(Opcode::add); ++code) {
    const auto opcode = static_cast<Opcode>(code);
    if (opcode == Opcode::bit_not || opcode == Opcode::from_float8 || fault_of(opcode)) continue;
    SCOPED_TRACE(format_as(opcode));
    // These cross or approach zero away from the origin, where only an absolute bound can hold.
    const bool has_absolute_bound = opcode == Opcode::sin || opcode == Opcode::cos ||
                                    opcode == Opcode::gelu || opcode == Opcode::gelu_tanh;
    expect_agreement([&](CaseBuilder& b) { b.out(b.unary(opcode, b.in({sweep.size()}))); }, {sweep},
                     {2e-6, has_absolute_bound ? 3e-7 : 2e-38});
  }
}

TEST_P(SpecialValues, TanhEndsAtExactlyOne) {
  const Tensor large =
      float_tensor(DataType::float32, {4}, std::vector{-HUGE_VAL, -12.0, 20.0, 1e30});
  expect_agreement([](CaseBuilder& b) { b.out(b.unary(Opcode::tanh, b.in({4}))); }, {large}, {});
}

TEST_P(SpecialValues, ArithmeticKeepsInfinitiesAndNan) {
  const Tensor few =
      float_tensor(DataType::float32, {7, 1}, {0, 2, -3, 0.5, kNan, HUGE_VAL, -HUGE_VAL});
  const auto build = [&](CaseBuilder& b) {
    using enum Opcode;
    const Value x = b.in({sweep.size()});
    const Value y = b.in({7, 1});
    for (const Opcode opcode : {add, mul, div, rem, pow, min, max, equal, less, less_equal}) {
      b.out(b.binary(opcode, x, y));
    }
  };
  expect_agreement(build, {sweep, few}, {2e-6, 2e-38});
}

TEST_P(SpecialValues, NarrowingRoundsToNearestEven) {
  for (const DataType type : {DataType::float16, DataType::bfloat16}) {
    expect_agreement([&](CaseBuilder& b) { b.out(b.cast(b.in({sweep.size()}), type)); }, {sweep},
                     {});
    expect_agreement(
        [&](CaseBuilder& b) { b.out(b.cast(b.in(type, {sweep.size()}), DataType::float32)); },
        {converted(sweep, type)}, {});
  }
}

TEST_P(SpecialValues, Float8RoundsToNearestEvenAndSaturates) {
  const auto there_and_back = [](CaseBuilder& b, Value x) {
    return b.unary(Opcode::from_float8, b.unary(Opcode::to_float8, x));
  };
  expect_agreement([&](CaseBuilder& b) { b.out(there_and_back(b, b.in({sweep.size()}))); }, {sweep},
                   {});
  for (const auto& [x, rounded] : {std::pair(17.0F, 16.0F),
                                   {19.0F, 20.0F},
                                   {-1e9F, -448.0F},
                                   {0x1p-10F, 0.0F},
                                   {0x1.8p-9F, 0x1p-8F},
                                   {0x1.ep-7F, 0x1p-6F}}) {
    EXPECT_EQ(float8_to_float(float_to_float8(x)), rounded) << x;
  }
}

TEST_P(SpecialValues, NanSurvivesReductionsPoolsAndClamps) {
  std::mt19937 random(0);
  Tensor image = random_tensor(DataType::float32, {1, 6, 6, 32}, {}, random);
  image.values<float>()[7 * 32 + 3] = static_cast<float>(kNan);
  const auto build = [](CaseBuilder& b) {
    const Value x = b.in({1, 6, 6, 32});
    const Window window = WindowSpec{{3, 3}}.over(x);
    b.out(b.reduce(ReduceKind::max, x, {3}));
    b.out(b.reduce(ReduceKind::min, x, {1, 2}));
    b.out(b.emit(op::TopK{2, true}, {x}));
    b.out(b.emit(op::Pool{window, true}, {x}));
    b.out(b.clip(b.matmul(x, b.weights({32, 64}, 32)), 0, 6));
    b.out(b.relu(b.matmul(b.mul(x, x), b.weights({32, 64}, 32))));
    b.out(b.relu(b.emit(op::Conv{window, 32}, {x, b.weights({32, 3, 3, 1}, 9)})));
  };
  expect_agreement(build, {image}, {1e-5, 1e-5});
}

TEST_P(SpecialValues, LongSumsDoNotDrift) {
  constexpr std::int64_t kLength = 1 << 20;
  const Tensor tenths = float_tensor(DataType::float32, {kLength}, std::vector(kLength, 0.1));
  const auto build = [](CaseBuilder& b) {
    const Value x = b.in({kLength});
    b.out(b.reduce(ReduceKind::sum, x, {0}));
    b.out(b.reduce(ReduceKind::sum, b.reshape(x, {kLength / 16, 16}), {0}));
  };
  expect_agreement(build, {tenths}, {1e-5, 0});
}

TEST_P(SpecialValues, AnIndexOutOfRangeIsAnError) {
  CaseBuilder b(DataType::float32, 0);
  b.out(b.gather(b.weights({10, 8}), b.checked_indices(b.in(DataType::int64, {2}), 10), 0));
  Executor executor = executor_for(b.done().graph, backend);
  const auto run = [&](std::int64_t index) {
    return executor.run(std::vector{integer_tensor(DataType::int64, {2}, {0, index})});
  };
  EXPECT_THROW(run(10), InputError);
  EXPECT_THROW(run(std::numeric_limits<std::int64_t>::min()), InputError);
  EXPECT_EQ(difference(run(-1)[0], run(9)[0], {}), "");
}

TINFORGE_TEST_ON_DEVICES(SpecialValues);

}  // namespace
}  // namespace tinforge::test
