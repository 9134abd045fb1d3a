// Dead code among sizes. Reading one waits for the device, and the number of elements that
// `x[mask] = 0` assigns is needed by nothing once that is a select.

#include "passes/unread_sizes.hpp"

#include <algorithm>

#include "ir/folding.hpp"

namespace tinforge {
namespace {

// The symbol, if the check only bounds one. Any other may be all that is left of a broadcast.
std::optional<std::string> bounded_symbol(const Check& check) {
  SymbolSet symbols;
  check.right.collect_symbols(symbols);
  const bool bounds = check.left == 0 && check.relation == Relation::at_most && symbols.size() == 1;
  return bounds ? std::optional(*symbols.begin()) : std::nullopt;
}

}  // namespace

void drop_unread_sizes(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  SymbolSet needed;
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0) continue;
    // These see every symbol.
    if (is_any<op::If, op::Loop, op::External>(node->op)) return;
    collect_attribute_symbols(node->op, needed);
    for (const TensorType& type : node->outputs) collect_symbols(type.shape, needed);
    if (const auto* read = std::get_if<op::ReadSizes>(&node->op))
      collect_symbols(read->most, needed);
  }
  for (const Check& check : graph.checks) {
    if (!bounded_symbol(check)) collect_symbols({check.left, check.right}, needed);
  }
  SymbolSet dropped;
  for (const auto& node : graph.nodes) {
    auto* read = std::get_if<op::ReadSizes>(&node->op);
    const auto is_needed = [&](const std::string& symbol) { return needed.contains(symbol); };
    if (read == nullptr || std::ranges::any_of(read->symbols, is_needed)) continue;
    dropped.insert(read->symbols.begin(), read->symbols.end());
    read->symbols.clear();
  }
  std::erase_if(graph.checks, [&](const Check& check) {
    return dropped.contains(bounded_symbol(check).value_or(""));
  });
}

}  // namespace tinforge
