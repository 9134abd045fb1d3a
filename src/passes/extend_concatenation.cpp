// Prefix reuse for growing concatenations, as in DenseNet: concat(a, b, c) becomes concat(concat(a,
// b), c) where the shorter one exists. It assumes nothing of values.

#include <algorithm>

#include "passes/fusion/program_writer.hpp"
#include "passes/patterns.hpp"

namespace tinforge {

std::optional<Value> extend_concatenation(Rewriter& r, const Node& node) {
  const auto* concat = std::get_if<op::Concat>(&node.op);
  if (concat == nullptr || node.inputs.size() <= kMostInlinedParts) return std::nullopt;
  const std::span first_parts(node.inputs.begin(), node.inputs.end() - 1);
  for (const Node* user : r.users(first_parts.back())) {
    const auto* earlier = std::get_if<op::Concat>(&user->op);
    if (earlier != nullptr && user->id < node.id && earlier->axis == concat->axis &&
        std::ranges::equal(user->inputs, first_parts)) {
      // All parts are mapped, so that the nodes behind them lend no names to the result.
      return r.concat({r.mapped(user->output()), r.mapped(node.inputs).back()}, concat->axis);
    }
  }
  return std::nullopt;
}

}  // namespace tinforge
