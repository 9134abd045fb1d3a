#include "support/plans.hpp"

#include "support/devices.hpp"

namespace tinforge::test {

Executor executor_for(Graph graph, const std::shared_ptr<Backend>& backend,
                      const CompileOptions& options) {
  return Executor(compile(std::move(graph), backend, options, shared_tuning_cache()));
}

Executor reference_executor(Graph graph) {
  return executor_for(std::move(graph), find_device("reference").backend);
}

}  // namespace tinforge::test
