#include "tools/debug/precision.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontend/onnx/edit/graph.hpp"
#include "tools/debug/rounds.hpp"

namespace tinforge {
namespace {

edit::Names first(const edit::Names& nodes, std::size_t count) {
  return {nodes.begin(), nodes.begin() + std::min(count, nodes.size())};
}

}  // namespace

edit::Names computing_nodes(edit::Graph graph) {
  edit::sort_nodes(graph);
  edit::remove_unused(graph);
  const edit::NameSet constants = edit::constant_names(graph);
  edit::Names labels;
  for (const edit::Node& node : graph.nodes) {
    if (!node.outputs.empty() && !constants.contains(node.outputs[0]))
      labels.push_back(node.label());
  }
  return labels;
}

SessionOptions with_widened(SessionOptions options, const edit::Names& nodes, DataType type) {
  options.engine.guard.enabled = false;
  const bool is_onnx = options.source && options.source->kind == SourceKind::onnx;
  edit::Model model = is_onnx ? edit::from_onnx(options.source->model) : edit::Model();
  const edit::NameSet chosen(nodes.begin(), nodes.end());
  const auto widen = [&](const edit::Node& node) {
    options.engine.layer_precisions.push_back({node.label(), type});
    // Layers from a function are named after the call, then a slash.
    if (std::ranges::count(model.functions, node.op, &edit::Function::name) > 0) {
      options.engine.layer_precisions.push_back({node.label() + "/*", type});
    }
  };
  for (const edit::Node& node : model.graph.nodes) {
    if (!chosen.contains(node.label())) continue;
    edit::Graph alone{.nodes = {node}};
    edit::for_each_graph(alone,
                         [&](const edit::Graph& one) { std::ranges::for_each(one.nodes, widen); });
  }
  return options;
}

std::optional<edit::Names> find_shortest_prefix(const edit::Names& nodes,
                                                const PrecisionTrial& is_good) {
  if (!is_good(nodes)) return std::nullopt;
  return first(nodes, bisect(0, nodes.size(),
                             [&](std::size_t count) { return is_good(first(nodes, count)); }));
}

std::optional<edit::Names> widen_in_steps(const edit::Names& nodes, std::size_t step,
                                          const PrecisionTrial& is_good) {
  for (std::size_t count = 0; count < nodes.size() + step; count += step) {
    if (is_good(first(nodes, count))) return first(nodes, count);
  }
  return std::nullopt;
}

edit::Names rank_by_error_growth(edit::Graph graph,
                                 const std::map<std::string, double>& error_by_tensor) {
  edit::sort_nodes(graph);
  std::vector<std::pair<double, std::string>> growths;
  double previous = 0;
  for (const edit::Node& node : graph.nodes) {
    std::optional<double> error;
    for (const std::string& name : node.outputs) {
      if (!error_by_tensor.contains(name)) continue;
      const double own = error_by_tensor.at(name);
      error =
          std::max(error.value_or(0), std::isfinite(own) ? own : std::numeric_limits<float>::max());
    }
    if (!error) continue;
    growths.emplace_back(*error / std::max<double>(previous, std::numeric_limits<float>::min()),
                         node.label());
    previous = *error;
  }
  std::ranges::stable_sort(growths, std::greater(), [](const auto& one) { return one.first; });
  edit::Names labels;
  for (const auto& [growth, label] : growths) labels.push_back(label);
  return labels;
}

}  // namespace tinforge
