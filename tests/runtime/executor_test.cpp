#include <gmock/gmock.h>

#include "base/convert.hpp"
#include "support/cases.hpp"
#include "support/device_test.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Runs : public DeviceTest {
 protected:
  static std::vector<Tensor> numbers(DataType type, const std::vector<double>& values) {
    return {float_tensor(type, {std::ssize(values)}, values)};
  }

  // Two layers, so that it is recorded: (x - sum) and the running sum of that.
  Executor two_layers() {
    const Value x = b.in({n});
    b.out(
        b.emit(op::Cumulative{ReduceKind::sum, 0}, {b.sub(x, b.reduce(ReduceKind::sum, x, {0}))}));
    return executor_for(b.done().graph, backend);
  }

  CaseBuilder b{DataType::float32, 0};
  const Dim n = Dim::symbol("n");
};

TEST_P(Runs, ReplaysSeeNewDataAndSurviveGrowth) {
  Executor executor = two_layers();
  for (const int length : {2, 2, 2, 5000, 2, 2, 5000, 5000, 0, 2}) {
    const double value = length + static_cast<double>(b.random()() % 2);
    const Tensor result = executor.run(numbers(DataType::float32, std::vector(length, value)))[0];
    ASSERT_EQ(result.size(), length);
    if (length > 0) {
      EXPECT_NEAR(to_vector<double>(result)[0], value * (1 - length), value * length * 1e-4);
    }
  }
}

TEST_P(Runs, ABadIndexIsNamedAndTheNextRunIsClean) {
  const Value table = b.constant(float_tensor(DataType::float32, {3}, {10, 20, 30}));
  const Value indices = b.in(DataType::int64, {n});
  b.set_sources({"lookup"});
  b.out(b.gather(table, b.checked_indices(indices, 3), 0));
  Executor executor = executor_for(b.done().graph, backend);
  EXPECT_THAT([&] { executor.run(numbers(DataType::int64, {0, 1e12})); },
              ThrowsMessage<InputError>(HasSubstr("'lookup'")));
  EXPECT_THAT(to_vector<double>(executor.run(numbers(DataType::int64, {-1, 0}))[0]),
              ElementsAre(30, 10));
}

TEST_P(Runs, OutputsThatRepeatOrPassThroughAreEachWritten) {
  const Value x = b.in({n});
  for (const Value& output : {x, b.add(x, 1), b.add(x, 1), b.scalar(DataType::float32, 7)})
    b.out(output);
  const auto outputs = executor_for(b.done().graph, backend).run(numbers(DataType::float32, {4}));
  std::vector<double> values;
  values.reserve(outputs.size());
  for (const Tensor& output : outputs) values.push_back(to_vector<double>(output).at(0));
  EXPECT_THAT(values, ElementsAre(4, 5, 5, 7));
}

TEST_P(Runs, TooLittleSuppliedScratchIsRefused) {
  Executor executor = two_layers();
  const std::size_t bytes = executor.workspace_bytes(std::vector<Ints>{{3}});
  const std::shared_ptr<void> memory = backend->allocate(bytes);
  executor.use_workspace(memory.get(), bytes);
  EXPECT_THAT(to_vector<double>(executor.run(numbers(DataType::float32, {1, 2, 3}))[0]),
              ElementsAre(-5, -9, -12));
  EXPECT_THAT([&] { executor.run(numbers(DataType::float32, std::vector(9999, 1.0))); },
              ThrowsMessage<InputError>(HasSubstr("scratch memory")));
}

TEST_P(Runs, ExhaustedMemoryIsAClearError) {
  b.out(
      b.broadcast_to(b.in({1}), {std::int64_t{1} << (backend->info().uses_host_memory ? 46 : 38)}));
  Executor executor = executor_for(b.done().graph, backend);
  EXPECT_THAT([&] { executor.run(numbers(DataType::float32, {1})); },
              ThrowsMessage<DeviceError>(HasSubstr("out of")));
}

TINFORGE_TEST_ON_DEVICES(Runs);

}  // namespace
}  // namespace tinforge::test
