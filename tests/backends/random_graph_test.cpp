#include "support/random_graph.hpp"

#include <fmt/ranges.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "base/parallel.hpp"
#include "ir/printer.hpp"
#include "support/device_test.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

// How the device disagrees with the reference; empty if it does not.
std::string disagreement(const std::shared_ptr<Backend>& backend, unsigned seed, int steps) try {
  const RandomGraph graph = random_graph(seed, steps);
  Executor reference = reference_executor(random_graph(seed, steps).sample.graph);
  Executor device = executor_for(random_graph(seed, steps).sample.graph, backend,
                                 {.precision = {graph.storage_type},
                                  .optimization_level = seed % 16 == 0 ? 5 : 0,
                                  .typical = graph.sizes[0]});
  for (const Sizes& sizes : graph.sizes) {
    const std::vector<Tensor> inputs = graph.sample.inputs(sizes, seed);
    const std::vector<Tensor> expected = reference.run(inputs);
    const std::vector<Tensor> actual = device.run(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const std::string fault = difference(actual[i], expected[i], graph.tolerances[i]);
      if (fault.empty()) continue;
      return fmt::format("output {} at sizes {}: {}\n{}", i, sizes, fault,
                         to_string(device.plan().graph));
    }
  }
  return {};
} catch (const std::exception& error) {
  return error.what();
}

class RandomGraphs : public DeviceTest {};

// TINFORGE_RANDOM_SEEDS=FIRST:END runs other seeds.
TEST_P(RandomGraphs, MatchTheReference) {
  constexpr int kMostReports = 8;
  unsigned first = 0;
  unsigned end = 400;
  if (const char* range = std::getenv("TINFORGE_RANDOM_SEEDS")) {
    ASSERT_EQ(std::sscanf(range, "%u:%u", &first, &end), 2) << "TINFORGE_RANDOM_SEEDS is FIRST:END";
  }
  find_device("reference");  // Before the threads ask for it.
  std::atomic<int> reports = 0;
  parallel_jobs(end - first, [&](std::int64_t index) {
    const unsigned seed = first + index;
    if (reports >= kMostReports) return;
    const int steps = random_graph(seed).steps;
    std::string fault = disagreement(backend, seed, steps);
    if (fault.empty()) return;
    int fewest = 0;
    for (; fewest < steps; ++fewest) {
      const std::string earlier = disagreement(backend, seed, fewest);
      if (earlier.empty()) continue;
      fault = earlier;
      break;
    }
    ++reports;
    ADD_FAILURE() << "seed " << seed << ", cut to " << fewest << " steps:\n"
                  << to_string(random_graph(seed, fewest).sample.graph) << fault;
  });
}

TINFORGE_TEST_ON_DEVICES(RandomGraphs);

}  // namespace
}  // namespace tinforge::test
