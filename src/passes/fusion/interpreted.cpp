// What an interpreter of tiles stores, and what it computes again. Inlined, a loop invariant is
// computed for each tile, in the short loops of its reader; stored, once and in long ones.

#include "passes/fusion/interpreted.hpp"

#include <algorithm>

#include "passes/canonical.hpp"

namespace tinforge {
namespace {

constexpr int kLeastHoistedDepth = 4;
constexpr int kMostViewsBeforeARepeat = 8;

// Of a reduction that was split, whose rows are too long for a program to read twice.
bool is_second_stage(const Node& reduction) {
  const Value parts = reduction.inputs[0];
  return parts.as<op::Reduce>() && product(reduction.outputs[0].shape) == 1;
}

class Placer {
 public:
  explicit Placer(const std::vector<std::vector<const Node*>>& users)
      : placements(users.size()), users_(users), facts_(users.size()) {}

  std::vector<Placement> placements;

  void place(const Node& node) {
    Facts& own = facts_[node.id];
    own.is_per_row = is_any<op::Reduce>(node.op) && !is_second_stage(node);
    own.gathers_elements = is_any<op::Gather>(node.op) && node.inputs[0].rank() == 1;
    const bool computes = is_any<op::Pointwise>(node.op);
    if (node.is_foldable || users_[node.id].empty()) return;
    for (const Value& input : computes || is_view(node.op) ? node.inputs : Values()) {
      const Facts& other = facts_[input.node().id];
      const bool keeps_shape = !computes || input.shape() == node.outputs[0].shape;
      own.depth = std::max(own.depth, other.depth + (computes ? 1 : 0));
      own.is_per_row |= other.is_per_row && keeps_shape;
      own.gathers_elements |= other.gathers_elements && keeps_shape;
    }
    const bool is_invariant =
        computes && own.depth >= kLeastHoistedDepth && !own.is_per_row && is_repeated(node);
    if (is_invariant || (computes && is_gathered_from(node)) ||
        (own.gathers_elements && is_read_across(node))) {
      placements[node.id] = Placement::stored;
      own = {};
    } else if (computes && (dequantizes(node) || spreads_indices(node))) {
      placements[node.id] = Placement::recomputed;
    }
  }

 private:
  // Of the pointwise ops and views that lead to a node.
  struct Facts {
    int depth = 0;
    /// What a reduction gives for each row, such as a norm's factor, belongs in its program.
    bool is_per_row = false;
    bool gathers_elements = false;
  };

  bool is_recomputed(Value x) const { return placements[x.node().id] == Placement::recomputed; }

  // Whether a reader broadcasts it, or gathers whole rows by it.
  bool is_repeated(const Node& node, int views = 0) const {
    return std::ranges::any_of(users_[node.id], [&](const Node* user) {
      if (is_any<op::Broadcast>(user->op)) return true;
      if (is_view(user->op))
        return views < kMostViewsBeforeARepeat && is_repeated(*user, views + 1);
      const bool takes_indices = is_any<op::Gather>(user->op) && &user->inputs[1].node() == &node;
      return (takes_indices || is_any<op::Pointwise>(user->op)) &&
             product(user->outputs[0].shape) != product(node.outputs[0].shape);
    });
  }

  // Whether several gathers read more elements than it has, each of which would be computed anew.
  bool is_gathered_from(const Node& node) const {
    Dim reads;
    for (const Node* user : users_[node.id]) {
      const auto* gather = std::get_if<op::Gather>(&user->op);
      if (gather == nullptr || user->inputs[0] != node.output()) continue;
      if (reads != 0) return !provably_at_most(reads * 2, node.output().dim(gather->axis));
      reads = product(user->inputs[1].shape());
    }
    return false;
  }

  // A gather along another axis than its indices lie on would touch a cache line for each element.
  bool is_read_across(const Node& node) const {
    return std::ranges::any_of(users_[node.id], [](const Node* user) {
      const auto* transpose = std::get_if<op::Transpose>(&user->op);
      return transpose != nullptr && transpose->order.back() + 1 != std::ssize(transpose->order);
    });
  }

  // A step of (float(bytes) - zero) * scale, which a reader does in registers.
  bool dequantizes(const Node& node) const {
    const Value x = node.inputs[0];
    if (node.outputs[0].dtype != DataType::float32) return false;
    if (is_pointwise(node.output(), Opcode::cast)) return is_byte(x.dtype());
    const bool scales = is_pointwise(node.output(), Opcode::mul) && !is_pointwise(x, Opcode::mul);
    const bool shifts = is_pointwise(node.output(), Opcode::sub) && is_pointwise(x, Opcode::cast);
    return (scales || shifts) && is_recomputed(x) && node.inputs[1].node().is_foldable;
  }

  // Flat positions are a sum of far smaller constants, which is quicker to add up than to read.
  bool spreads_indices(const Node& node) const {
    return is_pointwise(node.output(), Opcode::add) && node.outputs[0].dtype == DataType::int64 &&
           std::ranges::all_of(node.inputs, [&](Value x) {
             return x.shape() != node.outputs[0].shape ? x.node().is_foldable : is_recomputed(x);
           });
  }

  const std::vector<std::vector<const Node*>>& users_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<Placement> place_for_interpreter(const Graph& graph,
                                             const std::vector<std::vector<const Node*>>& users) {
  Placer placer(users);
  for (const auto& node : graph.nodes) placer.place(*node);
  return std::move(placer.placements);
}

}  // namespace tinforge
