// Attention with heads of an uneven size. Zeros join both queries and keys, and the values' extra
// columns are dropped, so it assumes nothing of values.

#include "passes/patterns.hpp"

namespace tinforge {

std::optional<Value> widen_heads(Rewriter& r, const Node& node, const PrecisionPolicy& policy) {
  // With fewer queries or keys, the copies would take longer than the attention does.
  constexpr std::int64_t kShortestSequence = 32;
  if (!is_any<op::Attention>(node.op) || !r.capabilities().gains_from_half ||
      !policy.has_16_bits(node.inputs[0].dtype(), node.sources)) {
    return std::nullopt;
  }
  const std::int64_t multiple = r.capabilities().channel_multiple;
  const Dim& size = node.inputs[2].dim(3);
  if ((node.inputs[0].dim(3).is_multiple_of(multiple) && size.is_multiple_of(multiple)) ||
      min(node.inputs[0].dim(1), node.inputs[1].dim(1)).upper_bound() < kShortestSequence) {
    return std::nullopt;
  }
  Values operands = r.mapped(node.inputs);
  for (Value& x : std::span(operands).first(3)) {
    const std::int64_t own = x.dim(3).value();
    x = r.pad(x, {0, 0, 0, 0}, {0, 0, 0, round_up(own, multiple) - own}, r.scalar(x.dtype(), 0));
  }
  return r.slice(r.emit(node.op, operands), 3, 0, size);
}

}  // namespace tinforge
