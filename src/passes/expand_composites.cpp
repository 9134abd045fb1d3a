// Decomposition of the composites that the back end does not claim. The Attentions that it does
// claim get their masks in the kernels' form. It assumes nothing of values.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/composites.hpp"
#include "passes/mask_tiles.hpp"
#include "passes/patterns.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

Value with_ready_mask(Rewriter& r, op::Attention attention, Values operands, bool is_shared) {
  const Value lengths = attention.has_lengths ? operands.back() : Value();
  operands.resize(operand::kMask + 1);
  Value& mask = operands[operand::kMask];
  mask = without_broadcast(is_float(mask.dtype()) ? pack_mask(r, {mask}) : mask);
  const std::int64_t side = r.capabilities().mask_tile;
  const bool may_skip =
      side > 0 && mask.dim(2).upper_bound() > side && mask.dim(3).upper_bound() > 2 * side &&
      std::max(std::abs(attention.scale), attention.softcap) <= kLargestAttentionScale;
  const Value tiles = may_skip ? summarise_tiles(r, mask, lengths, side, is_shared) : Value();
  attention.has_mask_tiles = static_cast<bool>(tiles);
  for (const Value& optional : {tiles, lengths}) {
    if (optional) operands.push_back(optional);
  }
  return r.emit(attention, operands);
}

// For [images, pixels, groups, channels], where a group's channels are too few for a vector. It
// sums over the pixels with all channels side by side, and only then within the groups.
Value normalize_groups_by_channel(Builder& b, const op::Normalize& normalize, Value grouped) {
  const Shape& shape = grouped.shape();
  const Dim channels = shape[2] * shape[3];
  const Value x =
      b.cast(b.reshape(grouped, {shape[0], shape[1], channels}), compute_type(grouped.dtype()));
  const auto group_mean = [&](Value values) {
    return b.mean(b.reshape(b.mean(values, {1}), {shape[0], 1, shape[2], shape[3]}), {3});
  };
  const Value group_of_channel = b.div(b.iota(channels), b.size_value(shape[3]));
  const auto by_channel = [&](Value values) {
    return b.gather(b.reshape(values, {shape[0], 1, shape[2]}), group_of_channel, 2);
  };
  const Value mean = by_channel(group_mean(x));
  // Of the other sign than below, so that each is computed where it is used and neither is stored.
  const Value gap = b.sub(mean, x);
  const Value scale = b.unary(Opcode::rsqrt, b.add(group_mean(b.mul(gap, gap)), normalize.epsilon));
  return b.reshape(b.cast(b.mul(b.sub(x, mean), by_channel(scale)), grouped.dtype()), shape);
}

bool has_narrow_groups(const op::Normalize& normalize, const Shape& shape) {
  constexpr std::int64_t kWidestNarrowGroup = 32;
  const int rank = static_cast<int>(shape.size());
  const int first = normalize.axes.front();
  Axes wanted(std::max(rank - 2 - first, 0));
  std::iota(wanted.begin(), wanted.end(), first);
  wanted.push_back(rank - 1);
  return normalize.centered && wanted.size() > 1 && normalize.axes == wanted &&
         is_static({shape[rank - 2], shape[rank - 1]}) &&
         shape.back().value() <= kWidestNarrowGroup;
}

// A group norm merges channels with pixels, which no strides describe once channels are last.
// Normalising in the order of storage spares transposing there and back.
std::optional<Value> normalize_as_stored(Rewriter& b, op::Normalize normalize, Value x) {
  const View view =
      view_of(x, [](const Node& node) { return is_any<op::Reshape, op::Transpose>(node.op); });
  Shape sizes;
  Shape strides;
  std::vector<bool> is_normalized;
  for (int axis = 0; axis < std::ssize(view.axes); ++axis) {
    for (const View::Factor& factor : view.axes[axis]) {
      sizes.push_back(factor.size);
      strides.push_back(factor.stride);
      is_normalized.push_back(std::ranges::count(normalize.axes, axis) > 0);
    }
  }
  const std::optional<Axes> order = dense_order(sizes, strides);
  if (!order || view.strides()) return std::nullopt;
  Shape stored;
  normalize.axes.clear();
  for (const int factor : *order) {
    if (is_normalized[factor]) normalize.axes.push_back(static_cast<int>(stored.size()));
    stored.push_back(sizes[factor]);
  }
  if (normalize.axes.empty()) return std::nullopt;
  Value normal;
  if (b.capabilities().interprets_programs && has_narrow_groups(normalize, stored)) {
    const auto pixels = stored.begin() + normalize.axes.front();
    const Shape grouped{product({stored.begin(), pixels}), product({pixels, stored.end() - 2}),
                        stored.end()[-2], stored.back()};
    normal =
        b.reshape(normalize_groups_by_channel(b, normalize, b.reshape(view.base, grouped)), stored);
  } else {
    normal = decompose(b, normalize, {b.reshape(view.base, stored)});
  }
  return b.reshape(b.transpose(normal, inverse_order(*order)), x.shape());
}

}  // namespace

bool is_claimed(const Capabilities& capabilities, DataType type, const Dim& head_size,
                const Dim& value_head_size) {
  return compute_type(type) == DataType::float32 && is_static({head_size, value_head_size}) &&
         std::max(head_size.value(), value_head_size.value()) <= capabilities.max_head_size;
}

std::optional<Value> expand_composites(Rewriter& r, const Node& node) {
  if (!is_composite(node.op)) return std::nullopt;
  const Values operands = r.mapped(node.inputs);
  const auto* attention = std::get_if<op::Attention>(&node.op);
  if (attention != nullptr &&
      is_claimed(r.capabilities(), operands[0].dtype(), operands[0].dim(3), operands[2].dim(3))) {
    return attention->has_mask ? with_ready_mask(r, *attention, operands,
                                                 !r.has_one_use(node.inputs[operand::kMask]))
                               : r.emit(node.op, operands);
  }
  if (const auto* normalize = std::get_if<op::Normalize>(&node.op)) {
    if (const auto normal = normalize_as_stored(r, *normalize, operands[0])) return normal;
  }
  return decompose(r, node.op, operands);
}

}  // namespace tinforge
