#include "engine/accuracy/judged_values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace tinforge {
namespace {

struct Facts {
  bool follows_product = false;  ///< Or a convolution or control flow, so precision can matter.
  bool follows_selection = false;
  bool is_visited = false;
};

bool has_symbol_of(const Node& node, const SymbolSet& symbols) {
  SymbolSet own;
  for (const TensorType& type : node.outputs) collect_symbols(type.shape, own);
  return std::ranges::any_of(own, [&](const std::string& name) { return symbols.contains(name); });
}

std::vector<Facts> find_facts(const Graph& graph) {
  std::vector<Facts> facts(graph.nodes.size());
  SymbolSet selected_sizes;
  for (const auto& node : graph.nodes) {
    Facts& own = facts[node->id];
    for (const Value& input : node->inputs) {
      own.follows_product |= facts[input.node().id].follows_product;
      own.follows_selection |= facts[input.node().id].follows_selection;
    }
    own.follows_selection |= (own.follows_product && is_any<op::TopK, op::ReadSizes>(node->op)) ||
                             is_any<op::Entropy>(node->op) ||
                             (!selected_sizes.empty() && has_symbol_of(*node, selected_sizes));
    own.follows_product |= is_any<op::MatMul, op::Conv, op::Attention, op::If, op::Loop>(node->op);
    if (const auto* read = std::get_if<op::ReadSizes>(&node->op); read && own.follows_selection) {
      selected_sizes.insert(read->symbols.begin(), read->symbols.end());
    }
  }
  return facts;
}

}  // namespace

std::set<std::string> add_judged_outputs(Graph& graph) {
  std::vector<Facts> facts = find_facts(graph);
  const auto is_smooth = [&](Value x) {
    return is_float(x.dtype()) && !facts[x.node().id].follows_selection;
  };
  std::set<std::string> names;
  Values waiting;
  Values judged;
  for (const Port& output : graph.outputs) {
    (is_smooth(output.value) ? judged : waiting).push_back(output.value);
    if (is_smooth(output.value)) names.insert(output.name);
  }
  while (!waiting.empty()) {
    const Value x = waiting.back();
    waiting.pop_back();
    Facts& own = facts[x.node().id];
    if (!own.follows_product) continue;
    if (!is_smooth(x)) {
      if (std::exchange(own.is_visited, true)) continue;
      waiting.insert(waiting.end(), x.node().inputs.begin(), x.node().inputs.end());
    } else if (std::ranges::count(judged, x) == 0) {
      judged.push_back(x);
      const Sources& sources = x.node().sources;
      std::string name =
          fmt::format("{} (before a selection)", sources.empty() ? "" : sources.back());
      while (!names.insert(name).second) name += "'";
      graph.outputs.push_back({name, x});
    }
  }
  return names;
}

}  // namespace tinforge
