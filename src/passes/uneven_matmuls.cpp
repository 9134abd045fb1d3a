// Matmuls whose sizes do not suit a GPU's matrix units. Zeros join both operands along K, and extra
// columns are dropped, so these rewrites assume nothing of values.

#include <algorithm>

#include "passes/patterns.hpp"

namespace tinforge {
namespace {

constexpr int kDeepestEpilogue = 8;

bool multiplies_in_half(const Rewriter& r, const Node& node, const PassOptions& options) {
  return is_any<op::MatMul>(node.op) && !node.is_foldable && r.capabilities().gains_from_half &&
         options.precision.has_16_bits(node.outputs[0].dtype, node.sources) &&
         is_float(node.inputs[0].dtype());
}

bool has_weights(const Node& matmul) {
  return matmul.inputs[1].rank() == 2 && matmul.inputs[1].node().is_foldable;
}

Value padded_along(Rewriter& r, Value x, int axis) {
  const std::int64_t multiple = r.capabilities().channel_multiple;
  Shape after(x.rank(), 0);
  after[axis] = ceil_div(x.dim(axis), multiple) * multiple - x.dim(axis);
  return r.pad(x, Shape(x.rank(), 0), after, r.scalar(x.dtype(), 0));
}

bool is_transposed_later(const Rewriter& r, Value value, int depth = 0) {
  return depth < kDeepestEpilogue &&
         std::ranges::any_of(
             r.users(value),
             [&](const Node* user) {
               return is_any<op::Transpose>(user->op) ||
                      (is_any<op::Reshape, op::Pointwise>(user->op) &&
                       is_transposed_later(r, user->output(), depth + 1));
             });
}

// Whether a kernel only moves it into place, and could pad it on the way.
bool is_copied(Value x) {
  while (x.as<op::Reshape>()) x = x.input(0);
  return is_any<op::Transpose, op::Concat, op::Gather>(x.node().op) ||
         (x.as<op::Input>() && x.dtype() == DataType::float32);
}

}  // namespace

std::optional<Value> widen_columns(Rewriter& r, const Node& node, const PassOptions& options) {
  // Below these, the copy that drops the padding costs more than narrow stores do.
  constexpr std::int64_t kFewestColumns = 64;
  constexpr std::int64_t kFewestResults = 1 << 19;
  if (!multiplies_in_half(r, node, options)) return std::nullopt;
  const auto typical = [&](const Dim& size) { return options.typical_of(size).value_or(0); };
  const Value result = node.output();
  const Dim& columns = result.dim(-1);
  // An activation is copied in each run, so it must be small beside the result.
  const bool suits =
      has_weights(node) || 2 * typical(node.inputs[0].dim(-1)) <= typical(result.dim(-2));
  if (!suits || columns.is_multiple_of(4) || typical(columns) < kFewestColumns ||
      is_transposed_later(r, result) || typical(product(result.shape())) < kFewestResults)
    return std::nullopt;
  Values operands = r.mapped(node.inputs);
  for (Value& x : std::span(operands).subspan(1)) x = padded_along(r, x, x.rank() - 1);
  return r.slice(r.emit(node.op, operands), result.rank() - 1, 0, columns);
}

std::optional<Value> widen_k(Rewriter& r, const Node& node, const PassOptions& options) {
  constexpr std::int64_t kFewestMultiplyAdds = 1 << 28;
  // With so many columns, a copy of its own pays too.
  constexpr std::int64_t kManyColumns = 512;
  if (!multiplies_in_half(r, node, options) || !has_weights(node)) return std::nullopt;
  const Value left = node.inputs[0];
  const Dim& columns = node.output().dim(-1);
  if (left.dim(-1).is_multiple_of(r.capabilities().channel_multiple) ||
      options.typical_of(product(left.shape()) * columns).value_or(0) < kFewestMultiplyAdds ||
      (!is_copied(left) && columns.value() < kManyColumns))
    return std::nullopt;
  Values operands = r.mapped(node.inputs);
  operands[0] = padded_along(r, operands[0], left.rank() - 1);
  operands[1] = padded_along(r, operands[1], 0);
  return r.emit(node.op, operands);
}

}  // namespace tinforge
