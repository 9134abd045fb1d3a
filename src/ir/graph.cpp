#include "ir/graph.hpp"

#include <algorithm>
#include <ranges>

namespace tinforge {
namespace {

// Keeps a long chain of merged nodes from costing quadratic time.
constexpr std::size_t kMaxSources = 256;

bool may_define_sizes(const Node& node) {
  const auto is_dynamic = [](const TensorType& type) { return !is_static(type.shape); };
  if (const auto* read = std::get_if<op::ReadSizes>(&node.op)) return !read->symbols.empty();
  return is_host_step(node.op) && std::ranges::any_of(node.outputs, is_dynamic);
}

}  // namespace

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const Port& output : graph.outputs) ++uses[output.value.node().id];
  for (const auto& node : std::views::reverse(graph.nodes)) {
    if (may_define_sizes(*node)) ++uses[node->id];
    if (uses[node->id] == 0) continue;
    for (const Value& input : node->inputs) ++uses[input.node().id];
  }
  return uses;
}

void merge_sources(Sources& sources, const Sources& more) {
  for (const std::string& name : more) {
    if (sources.size() >= kMaxSources) return;
    if (std::ranges::find(sources, name) == sources.end()) sources.push_back(name);
  }
}

}  // namespace tinforge
