#pragma once

#include "compiler/compile.hpp"
#include "runtime/executor.hpp"

namespace tinforge::test {

/// Compiles with the tests' shared tuning cache.
Executor executor_for(Graph graph, const std::shared_ptr<Backend>& backend,
                      const CompileOptions& options = {});
/// A plan by way of the executable's bytes, as a cache hit goes. `weights` are the model's own;
/// by default, the graph's constants.
std::shared_ptr<const Plan> stored_plan_for(Graph graph, const std::shared_ptr<Backend>& backend,
                                            CompileOptions options,
                                            std::optional<std::vector<Tensor>> weights = {});
Executor reference_executor(Graph graph);

}  // namespace tinforge::test
