// The oracle is the graph as it was built, before any pass, on the reference kernels.
#include "support/random_graph/random_graph.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "backends/cuda/cuda_backend.hpp"
#include "backends/reference/reference_backend.hpp"
#include "base/convert.hpp"
#include "base/parallel.hpp"
#include "ir/printer.hpp"
#include "support/device_test.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

using Tensors = std::vector<Tensor>;

// The same seed picks the same places, whatever the values are.
Tensors planted(Tensors inputs, unsigned seed,
                const std::function<double(DataType, int kind)>& value) {
  std::mt19937 random(seed);
  bool is_first = true;
  for (Tensor& input : inputs) {
    if (!is_float(input.type()) || (random() % 3 > 0) == !std::exchange(is_first, false)) continue;
    for (int count = 1 + random() % 2; count > 0; --count)
      input = with_planted(input, {value(input.type(), random() % 6)}, random);
  }
  return inputs;
}

class Comparison {
 public:
  Comparison(const std::shared_ptr<Backend>& backend, unsigned seed, int steps)
      : seed_(seed),
        graph_(random_graph(seed, steps)),
        reference_(reference_executor(random_graph(seed, steps).sample.graph)),
        device_(stored_plan_for(random_graph(seed, steps).sample.graph, backend,
                                {.precision = {graph_.storage_type},
                                 .optimization_level = seed % (seed < 400 ? 16 : 256) == 0 ? 5 : 0,
                                 .typical = graph_.sizes[0]})) {}

  // How the device disagrees with the reference; empty if it does not.
  std::string run() {
    for (const Sizes& sizes : graph_.sizes) {
      const Tensors inputs = graph_.sample.inputs(sizes, seed_);
      std::string fault = compare(reference_.run(inputs), inputs, "ordinary");
      if (fault.empty())
        fault = &sizes == graph_.sizes.data() ? with_non_finite(inputs) : with_outliers(inputs);
      if (!fault.empty())
        return fmt::format("at sizes {}, {}\n{}", sizes, fault, to_string(device_.plan().graph));
    }
    return {};
  }

 private:
  std::string compare(const Tensors& expected, const Tensors& inputs, std::string_view kind,
                      const std::function<Tensor(int, const Tensor&)>& excused = {}) {
    Tensors actual;
    try {
      actual = device_.run(inputs);
    } catch (const RangeError& error) {
      return may_overflow(inputs) ? "" : fmt::format("{} inputs: {}", kind, error.what());
    }
    for (int i = 0; i < std::ssize(expected); ++i) {
      const std::string fault = difference(excused ? excused(i, actual[i]) : actual[i], expected[i],
                                           graph_.tolerances[i]);
      if (!fault.empty()) return fmt::format("{} inputs, output {}: {}", kind, i, fault);
    }
    return {};
  }

  // A library's infinities count as overflows too.
  bool may_overflow(const Tensors& inputs) const {
    const auto is_outlier = [](double x) { return std::isfinite(x) && std::abs(x) > 1e3; };
    const auto has_outlier = [&](const Tensor& input) {
      return is_float(input.type()) && std::ranges::any_of(to_vector<double>(input), is_outlier);
    };
    const auto is_in_library = [](const auto& step) { return step.config.get("split") != 0; };
    return (graph_.storage_type == DataType::float16 && std::ranges::any_of(inputs, has_outlier)) ||
           std::ranges::any_of(device_.plan().steps, is_in_library);
  }

  std::string with_non_finite(const Tensors& ordinary) {
    const Tensors inputs = planted(ordinary, seed_, [](DataType, int kind) {
      return kind % 3 == 0 ? NAN : kind % 3 == 1 ? HUGE_VAL : -HUGE_VAL;
    });
    return compare(reference_.run(inputs), inputs, "non-finite");
  }

  // An output that reads an outlier has no bound on its error, and only has to be finite where the
  // reference is. NaNs in the outliers' places show which those are. All others must be unharmed.
  std::string with_outliers(const Tensors& ordinary) {
    const Tensors inputs = planted(ordinary, seed_, [](DataType type, int kind) {
      return (kind % 2 == 0 ? 1 : -1) * (type == DataType::float16 ? 0x1p14
                                         : kind < 4                ? 0x1p20
                                                                   : 0x1p12);
    });
    const Tensors expected = reference_.run(inputs);
    const Tensors usual = reference_.run(ordinary);
    const Tensors traced =
        reference_.run(planted(ordinary, seed_, [](DataType, int) { return NAN; }));
    // A layer may hold float16 products in float32, where they do not overflow.
    const bool has_float16 = std::ranges::any_of(graph_.sample.graph.nodes, [](const auto& node) {
      return node->outputs[0].dtype == DataType::float16;
    });
    return compare(expected, inputs, "extreme", [&](int output, const Tensor& actual) {
      if (!is_float(actual.type()) || actual.shape() != expected[output].shape()) return actual;
      std::vector<double> found = to_vector<double>(actual);
      const std::vector<double> wanted = to_vector<double>(expected[output]);
      const std::vector<double> trace = to_vector<double>(traced[output]);
      const std::vector<double> before = to_vector<double>(usual[output]);
      for (std::size_t i = 0; i < found.size(); ++i) {
        const bool is_alike = std::isfinite(found[i]) == std::isfinite(wanted[i]) ||
                              (has_float16 && std::isfinite(found[i]));
        if ((trace[i] != wanted[i] || before[i] != wanted[i]) && is_alike) found[i] = wanted[i];
      }
      return float_tensor(actual.type(), actual.shape(), found);
    });
  }

  unsigned seed_;
  RandomGraph graph_;
  Executor reference_;
  Executor device_;
};

std::string disagreement(const std::shared_ptr<Backend>& backend, unsigned seed, int steps) try {
  return Comparison(backend, seed, steps).run();
} catch (const std::exception& error) {
  return error.what();
}

// TINFORGE_RANDOM_SEEDS=FIRST:END runs other seeds.
void check_seeds(const std::shared_ptr<Backend>& backend) {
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

class RandomGraphs : public DeviceTest {};

TEST_P(RandomGraphs, MatchTheReference) { check_seeds(backend); }

TINFORGE_TEST_ON_DEVICES(RandomGraphs);

TEST(GpuLowering, KeepsTheResultsOfRandomGraphs) {
  check_seeds(make_reference_backend(cuda::capabilities_of({90, 132})));
}

}  // namespace
}  // namespace tinforge::test
