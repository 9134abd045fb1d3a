// Scale folding: moves a multiplication by per-channel constants back through ReLU, additions and
// reshapes into earlier constants. It checks that the factors are positive and moderate, and
// assumes that reassociation is acceptable, as it is before quantising.

#include <algorithm>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "passes/precision/quantize.hpp"

namespace tinforge {
namespace {

constexpr int kDeepest = 8;

std::optional<int> constant_side(Value x) {
  for (const int side : {1, 0}) {
    if (x.input(side).node().is_foldable) return side;
  }
  return std::nullopt;
}

bool is_relu(Value x) {
  return is_pointwise(x, Opcode::max) && (scalar_of(x.input(0)) == 0 || scalar_of(x.input(1)) == 0);
}

// Whether multiplying `x` would take no further work at run time.
bool absorbs(const Rewriter& r, Value x, int depth = 0) {
  if (x.node().is_foldable) return true;
  if (depth > kDeepest || !r.has_one_use(x)) return false;
  if (is_pointwise(x, Opcode::mul)) return constant_side(x).has_value();
  const bool passes = is_relu(x) || is_pointwise(x, Opcode::add) ||
                      (x.as<op::Reshape>() && x.rank() > 0 && x.input(0).rank() > 0 &&
                       x.dim(-1) == x.input(0).dim(-1) && x.dim(-1) != 1);
  return passes && std::ranges::all_of(x.node().inputs,
                                       [&](Value input) { return absorbs(r, input, depth + 1); });
}

Value multiplied(Rewriter& r, Value x, Value factors) {
  if (x.node().is_foldable) return r.mul(r.mapped(x), factors);
  if (x.as<op::Reshape>()) return r.reshape(multiplied(r, x.input(0), factors), x.shape());
  if (is_pointwise(x, Opcode::add))
    return r.add(multiplied(r, x.input(0), factors), multiplied(r, x.input(1), factors));
  const int side = constant_side(x).value();
  if (is_relu(x)) return r.binary(Opcode::max, multiplied(r, x.input(1 - side), factors), 0);
  return r.mul(r.mapped(x.input(1 - side)), multiplied(r, x.input(side), factors));
}

}  // namespace

std::optional<Value> fold_factors(Rewriter& r, const Node& node) {
  if (node.outputs.empty() || node.is_foldable || !is_pointwise(node.output(), Opcode::mul) ||
      node.outputs[0].dtype != DataType::float32 || node.output().rank() == 0) {
    return std::nullopt;
  }
  const Value x = node.inputs[0];
  const Value factors = node.inputs[1];
  if (!factors.node().is_foldable || product(factors.shape()) != factors.dim(-1) ||
      x.shape() != node.outputs[0].shape || !absorbs(r, x)) {
    return std::nullopt;
  }
  // Constants that are not near float32's limits stay within them.
  const auto is_moderate = [](double one) { return one > 1e-9 && one < 1e9; };
  if (!std::ranges::all_of(to_vector<double>(evaluate_constants(factors)), is_moderate))
    return std::nullopt;
  return multiplied(r, x, r.reshape(r.mapped(factors), {factors.dim(-1)}));
}

}  // namespace tinforge
