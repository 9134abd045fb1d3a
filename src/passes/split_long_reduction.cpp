// Two-stage reduction: a few long rows are reduced in parts, and then the partial results, so that
// all cores have work. It reassociates floats, and so leaves 16-bit reductions alone.

#include <algorithm>

#include "passes/patterns.hpp"

namespace tinforge {

std::optional<Value> split_long_reduction(Rewriter& r, const Node& node,
                                          const PassOptions& options) {
  constexpr std::int64_t kMostRows = 16;
  constexpr std::int64_t kShortestRow = 1 << 17;  // In elements, as is kPartLength.
  constexpr std::int64_t kPartLength = 1 << 12;
  const auto* reduce = std::get_if<op::Reduce>(&node.op);
  if (reduce == nullptr || node.is_foldable || is_half(node.outputs[0].dtype)) return std::nullopt;
  const Shape& shape = node.inputs[0].shape();
  const Dim rows = product(node.outputs[0].shape);
  Dim length = 1;
  for (const int axis : reduce->axes) length = length * shape[axis];
  if (rows.upper_bound() > kMostRows || options.typical_of(length).value_or(0) < kShortestRow)
    return std::nullopt;

  Axes order = identity_order(static_cast<int>(shape.size()));
  std::ranges::stable_partition(
      order, [&](int axis) { return std::ranges::count(reduce->axes, axis) == 0; });
  const Value flat = r.reshape(r.transpose(r.mapped(node.inputs[0]), order), {rows, length});
  const Dim parts = ceil_div(length, kPartLength);
  const Value padded = r.pad(flat, {0, 0}, {0, parts * kPartLength - length},
                             r.constant(identity_of(reduce->kind, flat.dtype())));
  const Value partial = r.reduce(reduce->kind, r.reshape(padded, {rows, parts, kPartLength}), {2});
  return r.reshape(r.reduce(reduce->kind, partial, {1}), node.outputs[0].shape);
}

}  // namespace tinforge
