// Rewrites for back ends that fold windows directly. Both assume nothing of values.

#include <algorithm>

#include "passes/patterns.hpp"

namespace tinforge {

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
  const std::size_t rank = whole.kernel.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    Window window{Ints(rank, 1),
                  whole.strides,
                  whole.dilations,
                  Shape(rank, 0),
                  {x.shape().begin() + 1, x.shape().end() - 1}};
    window.kernel[axis] = whole.kernel[axis];
    window.pads_before[axis] = whole.pads_before[axis];
    window.output[axis] = whole.output[axis];
    x = r.emit(op::Pool{window, pool->is_max}, {x});
  }
  return x;
}

std::optional<Value> repeat_depthwise_channels(Rewriter& r, const Node& node) {
  constexpr std::int64_t kMostRepeats = 8;
  const auto* conv = std::get_if<op::Conv>(&node.op);
  if (conv == nullptr || !r.capabilities().folds_windows_directly || conv->groups == 1 ||
      !is_float(node.outputs[0].dtype) || node.inputs[0].dim(-1) != conv->groups ||
      !node.inputs[1].node().is_foldable) {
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
