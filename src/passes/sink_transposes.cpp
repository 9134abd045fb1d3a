// Transpose sinking: a transpose moves below the ops that read it, until it meets its inverse. This
// is the layout pass that makes convolutional networks channels-last. It assumes nothing of values.

#include <algorithm>

#include "passes/canonical.hpp"

namespace tinforge {
namespace {

template <class Element>
std::vector<Element> permuted(const std::vector<Element>& values, const Axes& order) {
  std::vector<Element> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

bool is_channels_first_of_last(const Axes& order) {
  Axes wanted = identity_order(static_cast<int>(order.size()));
  if (order.size() > 2) std::rotate(wanted.begin() + 1, wanted.end() - 1, wanted.end());
  return order == wanted;
}

// A bias that is gathered as [queries, keys, heads] looks channels-last, but attention's scores
// must keep their order to be recovered.
bool may_be_scores(Value x, int depth = 0) {
  constexpr int kDeepest = 4;
  if (x.as<op::MatMul>() != nullptr) return !x.input(1).node().is_foldable;
  return depth < kDeepest && x.as<op::Pointwise>() != nullptr &&
         std::ranges::any_of(
             x.node().inputs, [&](Value input) { return may_be_scores(input, depth + 1); });
}

// The order of the transposed operands, if undoing it leaves no more operands strided than before.
std::optional<Axes> leading_order(const Values& operands, bool ignores_smaller) {
  const auto spread = [](Value x) { return x.rank() - std::ranges::count(x.shape(), Dim(1)); };
  std::ptrdiff_t widest = 0;
  for (const Value& x : operands) {
    if (!x.node().is_foldable) widest = std::max(widest, spread(x));
  }
  const op::Transpose* leader = nullptr;
  int margin = 0;
  for (const Value& x : operands) {
    if (x.node().is_foldable || (ignores_smaller && spread(x) < widest)) continue;
    const auto* transpose = x.as<op::Transpose>();
    if (leader == nullptr) leader = transpose;
    margin += transpose != nullptr && transpose->order == leader->order ? 1 : -1;
  }
  if (leader == nullptr || margin < 0) return std::nullopt;
  const auto is_scores = [](Value x) { return may_be_scores(x); };
  if (margin == 0 &&
      (!is_channels_first_of_last(leader->order) || std::ranges::any_of(operands, is_scores)))
    return std::nullopt;
  return leader->order;
}

// The op as it applies to its operand before the transpose.
std::optional<Op> before_transpose(const Op& operation, const Axes& order, const Values& in) {
  const Axes inverse = inverse_order(order);
  if (const auto* reduce = std::get_if<op::Reduce>(&operation)) {
    Axes axes = permuted(order, reduce->axes);
    std::ranges::sort(axes);
    return op::Reduce{reduce->kind, axes};
  }
  if (const auto* slice = std::get_if<op::Slice>(&operation)) {
    return op::Slice{permuted(slice->starts, inverse), permuted(slice->steps, inverse),
                     permuted(slice->shape, inverse)};
  }
  if (const auto* assign = std::get_if<op::Assign>(&operation))
    return op::Assign{permuted(assign->starts, inverse), permuted(assign->steps, inverse)};
  if (const auto* pad = std::get_if<op::Pad>(&operation)) {
    return op::Pad{permuted(pad->before, inverse), permuted(pad->shape, inverse)};
  }
  if (const auto* concat = std::get_if<op::Concat>(&operation))
    return op::Concat{order[concat->axis]};
  if (const auto* gather = std::get_if<op::Gather>(&operation)) {
    if (in[1].rank() != 1) return std::nullopt;
    return op::Gather{order[gather->axis]};
  }
  return operation;
}

}  // namespace

std::optional<Value> sink_transposes(Builder& b, const Op& operation, const Values& in) {
  const bool moves_all = is_any<op::Pointwise, op::Concat, op::Assign>(operation);
  if (!moves_all && !is_any<op::Reduce, op::Slice, op::Pad, op::Gather>(operation))
    return std::nullopt;
  const bool follows_first =
      !moves_all || (is_any<op::Assign>(operation) && !in[0].node().is_foldable);
  const auto order_of = [&](const Values& operands) {
    return leading_order(follows_first ? Values{operands[0]} : operands,
                         is_any<op::Pointwise>(operation));
  };
  const auto order = order_of(in);
  const auto moved = order ? before_transpose(operation, *order, in) : std::nullopt;
  if (!moved) return std::nullopt;
  Values operands = in;
  for (Value& operand : std::span(operands).first(moves_all ? in.size() : 1)) {
    operand = b.transpose(operand, inverse_order(*order));
  }
  // Undoing one order can uncover another; going on from there might never end.
  if (order_of(operands)) return std::nullopt;
  return b.transpose(b.emit(*moved, operands), *order);
}

}  // namespace tinforge
