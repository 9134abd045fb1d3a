// Loop-invariant code motion, for a back end that interprets programs. Inlined, such a value is
// computed again for each tile, in the short loops of its reader; stored, once and in long ones.

#include "passes/fusion/invariants.hpp"

#include <algorithm>

namespace tinforge {
namespace {

constexpr int kLeastHoistedDepth = 4;
constexpr int kMostViewsBeforeARepeat = 8;

bool is_repeated_by_a_reader(const Node& node, const std::vector<std::vector<const Node*>>& users,
                             int views = 0) {
  return std::ranges::any_of(users[node.id], [&](const Node* user) {
    if (is_any<op::Broadcast>(user->op)) return true;
    if (is_view(user->op))
      return views < kMostViewsBeforeARepeat && is_repeated_by_a_reader(*user, users, views + 1);
    const bool takes_indices = is_any<op::Gather>(user->op) && &user->inputs[1].node() == &node;
    return (takes_indices || is_any<op::Pointwise>(user->op)) &&
           product(user->outputs[0].shape) != product(node.outputs[0].shape);
  });
}

}  // namespace

std::vector<bool> find_loop_invariants(const Graph& graph,
                                       const std::vector<std::vector<const Node*>>& users) {
  std::vector<bool> is_invariant(graph.nodes.size());
  std::vector<int> depths(graph.nodes.size());
  // What a reduction gives for each row, such as a norm's factor, belongs in its program.
  std::vector<bool> is_per_row(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    const int id = node->id;
    is_per_row[id] = is_any<op::Reduce>(node->op);
    const bool computes = is_any<op::Pointwise>(node->op);
    if (node->is_foldable || users[id].empty() || (!computes && !is_view(node->op))) continue;
    for (const Value& input : node->inputs) {
      depths[id] = std::max(depths[id], depths[input.node().id] + (computes ? 1 : 0));
      if (is_per_row[input.node().id] && (!computes || input.shape() == node->outputs[0].shape))
        is_per_row[id] = true;
    }
    is_invariant[id] = computes && depths[id] >= kLeastHoistedDepth && !is_per_row[id] &&
                       is_repeated_by_a_reader(*node, users);
    if (is_invariant[id]) depths[id] = 0;
  }
  return is_invariant;
}

}  // namespace tinforge
