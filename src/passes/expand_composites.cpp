// Decomposition of the composites that the back end does not claim. The Attentions that it does
// claim get their masks in the kernels' form. It assumes nothing of values.

#include <algorithm>
#include <cmath>

#include "ir/composites.hpp"
#include "passes/group_norms.hpp"
#include "passes/mask_tiles.hpp"
#include "passes/patterns.hpp"

namespace tinforge {
namespace {

Value with_ready_mask(Rewriter& r, op::Attention attention, Values operands, bool is_shared) {
  const Value lengths = attention.has_lengths ? operands.back() : Value();
  operands.resize(operand::kMask + 1);
  Value& mask = operands[operand::kMask];
  mask = without_broadcast(is_float(mask.dtype()) ? pack_mask(r, {mask}) : mask);
  const std::int64_t side = r.capabilities().mask_tile;
  // For a mask of keys alone, the summary's launches pay only over long rows.
  const bool is_large =
      mask.dim(2) == 1
          ? r.capabilities().computes_masks && operands[0].dim(1).upper_bound() > side &&
                mask.dim(3).upper_bound() > 4 * side
          : mask.dim(2).upper_bound() > side && mask.dim(3).upper_bound() > 2 * side;
  const bool may_skip =
      side > 0 && is_large &&
      std::max(std::abs(attention.scale), attention.softcap) <= kLargestAttentionScale;
  const bool is_reused = is_shared || mask.dim(1) != operands[0].dim(2);
  const Value tiles = may_skip ? summarise_tiles(r, mask, lengths, side, is_reused) : Value();
  attention.has_mask_tiles = static_cast<bool>(tiles);
  for (const Value& optional : {tiles, lengths}) {
    if (optional) operands.push_back(optional);
  }
  return r.emit(attention, operands);
}

}  // namespace

bool is_claimed(const Capabilities& capabilities, DataType type, const Dim& head_size,
                const Dim& value_head_size, const Dim& scores) {
  // Wider heads need their scores computed twice, which only pays to save much memory.
  constexpr std::int64_t kWidestQuickHead = 256;
  constexpr std::int64_t kMostStoredScores = 1 << 26;
  if (compute_type(type) != DataType::float32 || !is_static({head_size, value_head_size}))
    return false;
  const std::int64_t size = std::max(head_size.value(), value_head_size.value());
  return size <= std::max(capabilities.max_head_size,
                          is_half(type) ? capabilities.max_half_head_size : 0) &&
         (capabilities.max_half_head_size == 0 || size <= kWidestQuickHead ||
          scores.upper_bound() > kMostStoredScores);
}

std::optional<Value> expand_composites(Rewriter& r, const Node& node) {
  if (!is_composite(node.op)) return std::nullopt;
  const Values operands = r.mapped(node.inputs);
  const auto* attention = std::get_if<op::Attention>(&node.op);
  if (attention != nullptr &&
      is_claimed(
          r.capabilities(), operands[0].dtype(), operands[0].dim(3), operands[2].dim(3),
          operands[0].dim(0) * operands[0].dim(1) * operands[0].dim(2) * operands[1].dim(1))) {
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
