// Dataflow analysis for padding removal. Forwards, it follows the token axes from attention, and
// from matmuls with one row for each token. Backwards, it finds the values of which every token is
// needed. A wrong guess of the axes only leaves values whole.

#include "passes/padding/token_flow.hpp"

#include <algorithm>
#include <ranges>

#include "passes/canonical.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostElementsSliced = 1024;

bool is_masked_self_attention(const Node& node) {
  const auto* attention = std::get_if<op::Attention>(&node.op);
  if (attention == nullptr || !attention->has_mask || attention->has_lengths) return false;
  const Dim& length = node.inputs[0].dim(1);
  return length != 1 && product(node.outputs[0].shape) != 0 && node.inputs[1].dim(1) == length &&
         node.inputs[operand::kMask].dim(3) == length;
}

bool is_on_grid(const Node& node, const TokenGrid& grid) {
  return is_masked_self_attention(node) && node.inputs[0].dim(0) == grid.sequences &&
         node.inputs[0].dim(1) == grid.length;
}

bool has_one_weight_matrix(const Node& node) {
  if (!is_matmul(node.op)) return false;
  const Shape& weights = node.inputs[operand::kWeights].shape();
  return product({weights.begin(), weights.end() - 2}) == 1;
}

// Whether the queries were computed as [length, sequences, ...], as PyTorch's own layer does.
bool is_stored_token_major(Value queries, const TokenGrid& grid) {
  const std::optional<Shape> strides = view_of(queries).strides();
  return grid.sequences != 1 && strides && (*strides)[0] != 0 &&
         exact_div((*strides)[1], (*strides)[0] * grid.sequences);
}

}  // namespace

std::optional<TokenGrid> TokenFlow::grid_of(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> is_data(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    is_data[node->id] =
        is_any<op::Input>(node->op) ||
        std::ranges::any_of(node->inputs, [&](Value x) { return is_data[x.node().id]; });
    if (uses[node->id] > 0 && is_masked_self_attention(*node) &&
        is_data[node->inputs[operand::kMask].node().id]) {
      return TokenGrid{node->inputs[0].dim(0), node->inputs[0].dim(1)};
    }
  }
  return std::nullopt;
}

TokenFlow::TokenFlow(const Graph& graph, TokenGrid grid, bool ignores_padded_outputs)
    : grid_(std::move(grid)),
      ignores_padded_outputs_(ignores_padded_outputs),
      facts_(graph.nodes.size()) {
  const std::vector<int> uses = count_uses(graph);
  const auto first = std::ranges::find_if(graph.nodes, [&](const auto& node) {
    return uses[node->id] > 0 && is_on_grid(*node, grid_);
  });
  is_token_major_ = is_stored_token_major((*first)->inputs[0], grid_);
  // Any node after a host step may use the sizes that it binds.
  bool follows_late_sizes = false;
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0 || node->is_foldable) continue;
    trace(*node);
    Facts& own = facts_[node->id];
    own.is_early =
        !own.axes && (!follows_late_sizes || is_any<op::Input>(node->op)) &&
        std::ranges::all_of(node->inputs, [&](Value x) { return of(x.node()).is_early; });
    follows_late_sizes |= is_host_step(node->op) && !own.is_early;
  }

  for (const Port& output : graph.outputs) {
    Facts& own = facts_[output.value.node().id];
    own.is_needed_whole |= !ignores_padded_outputs || own.attention == nullptr;
  }
  for (const auto& node : std::views::reverse(graph.nodes)) {
    for (int i = 0; uses[node->id] > 0 && i < std::ssize(node->inputs); ++i) {
      Facts& source = facts_[node->inputs[i].node().id];
      if (!source.axes) continue;
      if (can_pack(*node)) {
        source.is_needed_whole |= !takes_tokens(*node, i) || source.axes != of(*node).operand_axes;
      } else if (reads_in_part(*node, i)) {
        partial_reads_.push_back({node.get(), i});
      } else {
        source.is_needed_whole = true;
      }
    }
  }
  std::erase_if(partial_reads_, [&](const PartialRead& read) {
    return !can_pack(read.reader->inputs[read.operand].node());
  });
}

void TokenFlow::trace(const Node& node) {
  Facts& own = facts_[node.id];
  if (is_any<op::Attention>(node.op)) {
    const auto is_early = [&](Value x) { return of(x.node()).is_early; };
    if (!is_on_grid(node, grid_) ||
        !std::ranges::all_of(node.inputs | std::views::drop(operand::kMask), is_early)) {
      return;
    }
    // Where the keys are another sequence's, a hidden one says nothing of the query at its
    // position.
    const Node* origin = origin_of(node.inputs[0]);
    if (ignores_padded_outputs_ && origin != origin_of(node.inputs[1]) &&
        origin != origin_of(node.inputs[2]))
      return;
    own.axes = TokenAxes{.token = {1, 1}};
    if (grid_.sequences != 1) own.axes->sequence = {0, 1};
    own.operand_axes = own.axes;
    own.attention = own.origin = &node;
    return;
  }
  const bool joins = is_any<op::Pointwise, op::Concat>(node.op);
  std::optional<TokenAxes> axes;
  const Facts* leader = nullptr;
  for (const Value& input : node.inputs | std::views::take(joins ? node.inputs.size() : 1)) {
    const Facts& source = of(input.node());
    if (!source.axes || (leader != nullptr && leader->attention != nullptr)) continue;
    axes = source.axes;
    leader = &source;
  }
  if (!axes && has_one_weight_matrix(node)) {
    const Shape& shape = node.inputs[0].shape();
    const Dim& row = shape.back();
    if (product(shape) != grid_.sequences * grid_.length * row) return;
    axes = is_token_major_ ? axes_at(grid_, shape, row, grid_.sequences * row)
                           : axes_at(grid_, shape, grid_.length * row, row);
  }
  if (!axes || node.outputs.size() != 1 || product(node.outputs[0].shape) == 0) return;
  own.axes = result_axes(node, *axes);
  own.operand_axes = axes;
  if (!own.axes) return;
  own.attention = leader != nullptr ? leader->attention : nullptr;
  own.origin = leader != nullptr ? leader->origin : origin_of(node.inputs[0]);
}

// It looks through views, and through arithmetic with constants, as quantising is.
const Node* TokenFlow::origin_of(Value x) const {
  const auto varies = [](Value input) { return !input.node().is_foldable; };
  while (!of(x.node()).axes && (is_view(x.node().op) || x.as<op::Pointwise>() != nullptr) &&
         std::ranges::count_if(x.node().inputs, varies) == 1) {
    x = *std::ranges::find_if(x.node().inputs, varies);
  }
  return of(x.node()).axes ? of(x.node()).origin : &x.node();
}

std::optional<TokenAxes> TokenFlow::result_axes(const Node& node, const TokenAxes& axes) const {
  const Value x = node.inputs[0];
  const Shape& shape = node.outputs[0].shape;
  const auto unless = [&](bool mixes_tokens) {
    return mixes_tokens ? std::nullopt : std::optional(axes);
  };
  const auto on_any = [&](const auto& changes) {
    return std::ranges::any_of(identity_order(x.rank()), [&](int axis) {
      return axes.holds(axis) && (shape[axis] != x.dim(axis) || changes(axis));
    });
  };
  if (is_any<op::Pointwise>(node.op)) return axes;
  if (is_any<op::Reduce, op::Broadcast>(node.op)) return unless(on_any([](int) { return false; }));
  if (const auto* concat = std::get_if<op::Concat>(&node.op))
    return unless(axes.holds(concat->axis));
  if (const auto* pad = std::get_if<op::Pad>(&node.op))
    return unless(on_any([&](int axis) { return pad->before[axis] != 0; }));
  if (const auto* slice = std::get_if<op::Slice>(&node.op))
    return unless(
        on_any([&](int axis) { return slice->starts[axis] != 0 || slice->steps[axis] != 1; }));
  if (has_one_weight_matrix(node)) return unless(axes.holds(x.rank() - 1));
  if (is_any<op::Reshape>(node.op)) return reshaped(grid_, axes, x.shape(), shape);
  if (const auto* transpose = std::get_if<op::Transpose>(&node.op))
    return axes.moved([&](int axis) { return inverse_order(transpose->order)[axis]; });
  const auto* gather = std::get_if<op::Gather>(&node.op);
  if (gather == nullptr || axes.holds(gather->axis)) return std::nullopt;
  return axes.moved(
      [&](int axis) { return axis < gather->axis ? axis : axis + node.inputs[1].rank() - 1; });
}

bool TokenFlow::takes_tokens(const Node& node, int operand) const {
  if (is_any<op::Attention>(node.op)) return operand < operand::kMask;
  if (!is_any<op::Pointwise>(node.op)) return operand == 0 || is_any<op::Concat>(node.op);
  const Value x = node.inputs[operand];
  return std::ranges::any_of(identity_order(x.rank()), [&](int axis) {
    return of(node).axes->holds(axis) && x.dim(axis) != 1;
  });
}

// By a weight or a condition for each token, as masked pooling does, or by position.
bool TokenFlow::reads_in_part(const Node& node, int operand) const {
  const Value x = node.inputs[operand];
  const int axis = of(x.node()).axes->token.axis;
  const auto is_choice = [&](Value other, int along) {
    return of(other.node()).is_early && !other.node().is_foldable && other.dim(along) != 1;
  };
  if (node.outputs.size() != 1) return false;
  if (is_pointwise(node.output(), Opcode::mul)) return is_choice(node.inputs[1 - operand], axis);
  if (is_pointwise(node.output(), Opcode::select))
    return operand > 0 && is_choice(node.inputs[0], axis);
  if (is_any<op::MatMul>(node.op)) {
    return operand == 1 && axis == x.rank() - 2 && is_float(x.dtype()) &&
           is_choice(node.inputs[0], axis + 1);
  }
  if (const auto* slice = std::get_if<op::Slice>(&node.op)) {
    return slice->shape[axis].upper_bound() <= kMostElementsSliced &&
           slice->shape[axis] != x.dim(axis) && slice->steps[axis] > 0;
  }
  const auto* gather = std::get_if<op::Gather>(&node.op);
  return gather != nullptr && operand == 0 && gather->axis == axis &&
         of(node.inputs[1].node()).is_early;
}

}  // namespace tinforge
