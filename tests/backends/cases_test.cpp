#include "support/cases.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/devices.hpp"
#include "support/plans.hpp"
#include "support/tactic_check.hpp"

namespace tinforge::test {
namespace {

class Cases : public testing::TestWithParam<std::tuple<std::string, std::size_t>> {
 protected:
  void SetUp() override {
    const Device& device = find_device(std::get<0>(GetParam()));
    if (!device.backend) GTEST_SKIP() << device.absence;
    backend = device.backend;
    if (test_case.precision.quantized_type == DataType::float8_e4m3fn &&
        !backend->capabilities().multiplies_float8) {
      GTEST_SKIP() << "no layer stores 8-bit values, so a last bit could not be told from a fault";
    }
  }

  const Case& test_case = all_cases()[std::get<1>(GetParam())];
  std::shared_ptr<Backend> backend;
};

TEST_P(Cases, EveryTacticMatchesTheReference) {
  for (const std::string& fault : check_tactics(test_case, *backend)) ADD_FAILURE() << fault;
}

TEST_P(Cases, TheCompiledGraphMatchesTheReference) {
  const auto [type, storage_type, quantized_type] = test_case.precision;
  const Sample sample = test_case.sample();
  Executor reference = reference_executor(test_case.sample().graph);
  Executor device = executor_for(test_case.sample().graph, backend,
                                 {.precision = {storage_type, quantized_type},
                                  .optimization_level = 1,
                                  .typical = test_case.sizes[0]});
  for (const Sizes& sizes : test_case.sizes) {
    const std::vector<Tensor> inputs = sample.inputs(sizes);
    const std::vector<Tensor> expected = reference.run(inputs);
    const std::vector<Tensor> actual = device.run(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      // Roundings add up over the layers.
      const double allowance =
          4 * std::max({rounding_allowance(storage_type.value_or(type)),
                        rounding_allowance(quantized_type ? DataType::bfloat16 : type),
                        rounding_allowance(expected[i].type())});
      // A neighbouring value is far off in float8.
      const double steps = quantized_type == DataType::float8_e4m3fn ? 3 : 1;
      const Tolerance tolerance{allowance, steps * allowance * typical_magnitude(expected[i])};
      EXPECT_EQ(difference(actual[i], expected[i], tolerance), "")
          << "output " << i << " at sizes " << testing::PrintToString(sizes);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Device, Cases,
                         testing::Combine(testing::ValuesIn(device_names()),
                                          testing::Range<std::size_t>(0, all_cases().size())),
                         [](const auto& info) {
                           return std::get<0>(info.param) + "_" +
                                  all_cases()[std::get<1>(info.param)].name;
                         });

}  // namespace
}  // namespace tinforge::test
