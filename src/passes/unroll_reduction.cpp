// A reduction of a few whole rows, as of the branches of a split attention, becomes pointwise steps
// on slices. An interpreter's tile would otherwise hold only those rows. It only reorders a sum.

#include "passes/patterns.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostTerms = 4;
constexpr std::int64_t kShortestTerm = 16;
// Longer rows fill a tile anyway.
constexpr std::int64_t kLongestTerm = 1024;
constexpr int kDeepestTerm = 3;

// Steps that only the reduction reads are done for each term, so that they are not stored.
Value term_of(Rewriter& r, Value x, int axis, std::int64_t index, int depth = 0) {
  if (x.dim(axis) == 1) return r.mapped(x);
  if (depth == kDeepestTerm || x.as<op::Pointwise>() == nullptr || x.node().is_foldable ||
      !r.has_one_use(x)) {
    return r.slice(r.mapped(x), axis, index, 1);
  }
  Values operands;
  for (const Value& input : x.node().inputs)
    operands.push_back(term_of(r, input, axis, index, depth + 1));
  return r.emit(x.node().op, operands);
}

}  // namespace

std::optional<Value> unroll_reduction(Rewriter& r, const Node& node) {
  const auto* reduce = std::get_if<op::Reduce>(&node.op);
  if (reduce == nullptr || reduce->axes.size() != 1 || node.outputs[0].dtype != DataType::float32)
    return std::nullopt;
  const Value x = node.inputs[0];
  const int axis = reduce->axes[0];
  const Dim& terms = x.dim(axis);
  const Dim length = product({x.shape().begin() + axis + 1, x.shape().end()});
  if (!terms.is_constant() || terms.value() < 2 || terms.value() > kMostTerms ||
      length.lower_bound() < kShortestTerm || length.upper_bound() > kLongestTerm) {
    return std::nullopt;
  }
  Value total = term_of(r, x, axis, 0);
  for (std::int64_t index = 1; index < terms.value(); ++index)
    total = r.binary(combiner(reduce->kind), total, term_of(r, x, axis, index));
  return total;
}

}  // namespace tinforge
