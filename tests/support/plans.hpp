#pragma once

#include "compiler/compile.hpp"
#include "runtime/executor.hpp"

namespace tinforge::test {

/// Compiles with the tests' shared tuning cache.
Executor executor_for(Graph graph, const std::shared_ptr<Backend>& backend,
                      const CompileOptions& options = {});
Executor reference_executor(Graph graph);

}  // namespace tinforge::test
