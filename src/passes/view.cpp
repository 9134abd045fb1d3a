// Stride analysis: describes a chain of reshapes, transposes, slices and broadcasts as strided
// walks over the dense tensor under it. It looks at shapes alone.

#include "passes/view.hpp"

#include <algorithm>
#include <ranges>

namespace tinforge {
namespace {

using Factors = std::vector<View::Factor>;

constexpr std::size_t kDeepestChain = 16;

View dense_view(Value base) {
  View view{base, 0, std::vector<Factors>(base.rank())};
  const Shape strides = dense_strides(base.shape());
  for (int axis = 0; axis < base.rank(); ++axis) {
    if (base.dim(axis) != 1) view.axes[axis] = {{base.dim(axis), strides[axis]}};
  }
  return view;
}

Factors joined(const std::vector<Factors>& axes) {
  Factors factors;
  for (const View::Factor& factor : std::views::join(axes)) {
    if (!factors.empty() && factors.back().stride == factor.stride * factor.size) {
      factors.back() = {factors.back().size * factor.size, factor.stride};
    } else {
      factors.push_back(factor);
    }
  }
  return factors;
}

bool reshape(View& view, const Shape& shape) {
  Factors left = joined(view.axes);
  // The outermost factor holds whatever remains, also where only a check says so.
  if (left.empty()) left = {{1, 1}};
  view.axes.assign(shape.size(), {});
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    Factors& taken = view.axes[axis];
    for (Dim needed = shape[axis]; needed != 1;) {
      View::Factor& inner = left.back();
      const std::optional<Dim> rest = exact_div(inner.size, needed);
      if (rest || left.size() == 1) {
        taken.insert(taken.begin(), {needed, inner.stride});
        inner = {rest.value_or(1), inner.stride * needed};
        if (inner.size == 1 && left.size() > 1) left.pop_back();
        break;
      }
      const std::optional<Dim> more = exact_div(needed, inner.size);
      if (!more) return false;
      taken.insert(taken.begin(), inner);
      left.pop_back();
      needed = *more;
    }
  }
  return true;
}

bool slice(View& view, const op::Slice& slice, const Shape& before) {
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    if (slice.shape[axis] == before[axis] && slice.starts[axis] == 0 && slice.steps[axis] == 1)
      continue;
    Factors& factors = view.axes[axis];
    if (factors.size() > 1) return false;
    const Dim stride = factors.empty() ? 1 : factors[0].stride;
    view.offset = view.offset + slice.starts[axis] * stride;
    factors.clear();
    if (slice.shape[axis] != 1) factors = {{slice.shape[axis], stride * slice.steps[axis]}};
  }
  return true;
}

bool broadcast(View& view, const Shape& shape, const Shape& before) {
  for (std::size_t axis = 0; axis < before.size(); ++axis) {
    if (shape[axis] == before[axis]) continue;
    Factors& factors = view.axes[axis];
    if (factors.size() > 1) return false;
    const Dim stride =
        factors.empty() ? 0 : factors[0].stride * (Dim(1) - is_equal(before[axis], 1));
    factors = {{shape[axis], stride}};
  }
  return true;
}

bool extend(View& view, const Node& node) {
  ++view.depth;
  const Shape& before = node.inputs[0].shape();
  if (const auto* part = std::get_if<op::Slice>(&node.op)) return slice(view, *part, before);
  if (is_any<op::Reshape>(node.op)) return reshape(view, node.outputs[0].shape);
  if (is_any<op::Broadcast>(node.op)) return broadcast(view, node.outputs[0].shape, before);
  std::vector<Factors> axes;
  for (const int axis : std::get<op::Transpose>(node.op).order) axes.push_back(view.axes[axis]);
  view.axes = std::move(axes);
  return true;
}

}  // namespace

std::optional<Shape> View::strides() const {
  Shape result;
  for (const Factors& factors : axes) {
    if (factors.size() > 1) return std::nullopt;
    result.push_back(factors.empty() ? 0 : factors[0].stride);
  }
  return result;
}

View view_of(Value value, const std::function<bool(const Node&)>& may_enter) {
  std::vector<const Node*> chain;
  while (is_view(value.node().op) && chain.size() < kDeepestChain &&
         (!may_enter || may_enter(value.node()))) {
    chain.push_back(&value.node());
    value = value.input(0);
  }
  View view = dense_view(value);
  for (const Node* node : std::views::reverse(chain)) {
    if (extend(view, *node)) continue;
    view = dense_view(node->inputs[0]);
    extend(view, *node);
  }
  return view;
}

std::optional<Axes> dense_order(const Shape& sizes, const Shape& strides) {
  Axes order;
  Dim step = 1;
  while (order.size() < sizes.size()) {
    int axis = 0;
    while (axis < std::ssize(sizes) &&
           (std::ranges::count(order, axis) > 0 || (strides[axis] != step && sizes[axis] != 1))) {
      ++axis;
    }
    if (axis == std::ssize(sizes)) return std::nullopt;
    order.insert(order.begin(), axis);
    step = step * sizes[axis];
  }
  return order;
}

}  // namespace tinforge
