// Rewrites of pools and of convolutions' windows. They assume nothing of values.

#include <algorithm>
#include <cmath>

#include "ir/windows.hpp"
#include "passes/patterns.hpp"

namespace tinforge {

std::optional<Value> absorb_padding(Rewriter& r, const Node& node) {
  if (!is_any<op::Conv, op::Pool>(node.op)) return std::nullopt;
  const auto* transpose = node.inputs[0].as<op::Transpose>();
  const Value padded = transpose != nullptr ? node.inputs[0].input(0) : node.inputs[0];
  const Axes order = transpose != nullptr ? transpose->order : identity_order(padded.rank());
  const auto* pad = padded.as<op::Pad>();
  Op operation = node.op;
  auto* pool = std::get_if<op::Pool>(&operation);
  const double own_fill = pool != nullptr && pool->is_max ? -HUGE_VAL : 0;
  if (pad == nullptr || !is_float(padded.dtype()) || scalar_of(padded.input(1)) != own_fill)
    return std::nullopt;
  Window& window = pool != nullptr ? pool->window : std::get<op::Conv>(operation).window;
  const Value x = padded.input(0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& before = pad->before[order[axis]];
    const Dim after = padded.dim(order[axis]) - x.dim(order[axis]) - before;
    if (before == 0 && after == 0) continue;
    if (axis == 0 || axis + 1 == x.rank() || !provably_at_most(0, before) ||
        !provably_at_most(0, after)) {
      return std::nullopt;
    }
    window.pads_before[axis - 1] = window.pads_before[axis - 1] + before;
  }
  Values operands{r.transpose(r.mapped(x), order)};
  for (const Value& other : std::span(node.inputs).subspan(1)) operands.push_back(r.mapped(other));
  return r.emit(operation, operands);
}

std::optional<Value> separate_pool(Rewriter& r, const Node& node) {
  // Each further pass over the tensor costs about so many taps.
  constexpr std::int64_t kTapsPerPass = 6;
  const auto* pool = std::get_if<op::Pool>(&node.op);
  if (pool == nullptr || !r.capabilities().folds_windows_directly ||
      node.outputs[0].dtype != DataType::float32) {
    return std::nullopt;
  }
  const Window& whole = pool->window;
  std::int64_t separate_taps = 0;
  for (const std::int64_t side : whole.kernel) separate_taps += side + kTapsPerPass;
  if (separate_taps >= element_count(whole.kernel) ||
      std::ranges::any_of(whole.strides, [](std::int64_t stride) { return stride > 1; })) {
    return std::nullopt;
  }
  Value x = r.mapped(node.inputs[0]);
  for (std::size_t axis = 0; axis < whole.kernel.size(); ++axis) {
    const Shape input(x.shape().begin() + 1, x.shape().end() - 1);
    x = r.emit(op::Pool{along_axis(whole, input, axis), pool->is_max}, {x});
  }
  return x;
}

std::optional<Value> repeat_depthwise_channels(Rewriter& r, const Node& node) {
  constexpr std::int64_t kMostRepeats = 8;
  const auto* conv = std::get_if<op::Conv>(&node.op);
  if (conv == nullptr || conv->groups == 1 || !is_float(node.outputs[0].dtype) ||
      node.inputs[0].dim(-1) != conv->groups || !node.inputs[1].node().is_foldable) {
    return std::nullopt;
  }
  op::Conv depthwise = *conv;
  depthwise.groups = node.inputs[1].dim(0).value();
  const std::int64_t repeats = depthwise.groups / conv->groups;
  if (repeats <= 1 || repeats > kMostRepeats) return std::nullopt;
  Values operands = r.mapped(node.inputs);
  Shape shape = operands[0].shape();
  shape.emplace_back(1);
  const Value column = r.reshape(operands[0], shape);
  shape.back() = repeats;
  const Value repeated = r.broadcast_to(column, shape);
  shape.pop_back();
  shape.back() = depthwise.groups;
  operands[0] = r.reshape(repeated, shape);
  return r.emit(depthwise, operands);
}

}  // namespace tinforge
