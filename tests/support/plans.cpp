#include "support/plans.hpp"

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "support/devices.hpp"

namespace tinforge::test {

Executor executor_for(Graph graph, const std::shared_ptr<Backend>& backend,
                      const CompileOptions& options) {
  return Executor(build_plan(std::move(graph), backend, options, shared_tuning_cache()));
}

std::shared_ptr<const Plan> stored_plan_for(Graph graph, const std::shared_ptr<Backend>& backend,
                                            CompileOptions options,
                                            std::optional<std::vector<Tensor>> weights) {
  if (!weights) {
    weights.emplace();
    for (const auto& node : graph.nodes) {
      if (const auto* constant = std::get_if<op::Constant>(&node->op)) {
        weights->push_back(
            byte_tensor(bytes_of(constant->value), std::make_shared<Tensor>(constant->value)));
      }
    }
  }
  options.weights = *weights;
  Compilation built = compile(std::move(graph), *backend, options, shared_tuning_cache());
  auto first = load(built.executable, built.tactics, backend, {*weights});
  if (!built.executable.can_be_stored) return first;
  Executable stored = parse_executable(serialize_executable(built.executable));
  if (to_string(stored.routines.back().graph) != to_string(first->graph))
    fail("the stored layers differ");
  const Tactics tactics = make_tactics(stored, *backend, shared_tuning_cache()).value();
  return load(stored, tactics, backend, {*weights});
}

Executor reference_executor(Graph graph) {
  return executor_for(std::move(graph), find_device("reference").backend);
}

}  // namespace tinforge::test
