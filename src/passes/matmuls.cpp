// Matmul rewrites: flattening batch axes into rows, folding scales and biases (batch norm) into the
// weights of a matmul or convolution, and horizontal fusion of matmuls that share an input. Folding
// reassociates floats, so it reads the constants and takes only those of moderate size.

#include <algorithm>
#include <cmath>

#include <set>
#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "passes/patterns.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr int kLongestAffineChain = 8;
// Slices of a merged matmul then start on 16 bytes.
constexpr std::int64_t kMergedColumnMultiple = 8;

bool has_constant_weights(const Node& node) {
  const bool is_weighted =
      is_any<op::Conv>(node.op) || (is_any<op::MatMul>(node.op) && node.inputs[1].rank() == 2);
  return is_weighted && is_float(node.inputs[0].dtype()) && node.inputs[1].node().is_foldable;
}

// Whether a constant operand of `user` varies only along the last axis of an [..., channels] tensor
// that `user` sees under some reshape.
bool is_per_channel(Value constant, Value user, const Dim& channels) {
  const Dim count = product(constant.shape());
  if (count == 1) return true;
  const auto first =
      std::ranges::find_if(constant.shape(), [](const Dim& dim) { return dim != 1; });
  const Shape trailing(user.shape().begin() + (first - constant.shape().begin()),
                       user.shape().end());
  return count == channels && product(trailing) == channels;
}

struct AffineStep {
  Value user;
  Value constant;
};

// The constant operand, if the node scales or shifts its other operand.
std::optional<int> constant_side(Value value) {
  const bool commutes = is_pointwise(value, Opcode::add) || is_pointwise(value, Opcode::mul);
  if (!commutes && !is_pointwise(value, Opcode::sub)) return std::nullopt;
  for (const int side : {1, 0}) {
    if (value.input(side).node().is_foldable && (commutes || side == 1) &&
        value.input(1 - side).shape() == value.shape()) {
      return side;
    }
  }
  return std::nullopt;
}

// A large shift rounds the sum that it is added to, and a model may rely on that, as in adding and
// subtracting 1.5 * 2^23. Merged with another, or as the start of the accumulators, it would not.
bool is_safe_shift(Value constant) {
  return constant_bound(constant) <= (is_half(constant.dtype()) ? 64 : 1024);
}

// Scaled weights must keep their range and their bits, also if float16 is to store them later.
bool is_safe_scale(Value scale, Value weights) {
  constexpr double kLargestFactor = 1e3;
  // Below this, as in a layer scale, small weights would be subnormal in float16.
  constexpr double kSmallFactor = 1e-2;
  // Further from 1 than this, a scale times a weight might leave float32's range.
  constexpr double kWidestRange = 1e18;
  // Scaled 16-bit weights would be rounded again, and would no longer cancel against the shift.
  if (is_half(weights.dtype())) return false;
  const double largest_factor = constant_bound(scale);
  const double largest_weight = constant_bound(weights);
  const auto is_in_range = [](double x) {
    return x == 0 || (std::abs(x) >= 1 / kWidestRange && std::abs(x) <= kWidestRange);
  };
  return largest_factor <= kLargestFactor && is_in_range(largest_weight) &&
         std::ranges::all_of(to_vector<double>(evaluate_constants(scale)), is_in_range) &&
         (largest_factor >= kSmallFactor || largest_weight >= 1);
}

Value bias_of(Rewriter& r, const Node& node) {
  if (node.has_bias()) return r.mapped(node.inputs[2]);
  return r.constant(Tensor(compute_type(node.outputs[0].dtype), {node.output().dim(-1).value()}));
}

bool feeds_pointwise(const Rewriter& r, Value value) {
  return std::ranges::any_of(r.users(value), [&](const Node* user) {
    return is_any<op::Pointwise>(user->op) ||
           (is_any<op::Reshape>(user->op) && feeds_pointwise(r, user->output()));
  });
}

// The pointwise ops that a value reaches through others alone.
void follow_pointwise(const Rewriter& r, Value value, std::set<int>& reached) {
  constexpr std::size_t kMostFollowed = 32;
  for (const Node* user : r.users(value)) {
    if (is_any<op::Pointwise, op::Reshape>(user->op) && reached.size() < kMostFollowed &&
        reached.insert(user->id).second) {
      follow_pointwise(r, user->output(), reached);
    }
  }
}

bool feeds_function(const Rewriter& r, Value value) {
  return std::ranges::any_of(r.users(value), [&](const Node* user) {
    const auto* pointwise = std::get_if<op::Pointwise>(&user->op);
    return pointwise != nullptr
               ? is_expensive(pointwise->opcode) && arity(pointwise->opcode) == 1
               : is_any<op::Reshape>(user->op) && feeds_function(r, user->output());
  });
}

// Whether one epilogue could read both, as that of a gated feed-forward block does.
bool are_gate_and_value(const Rewriter& r, const std::vector<const Node*>& siblings) {
  if (!r.capabilities().pairs_columns || siblings.size() != 2 ||
      siblings[0]->outputs != siblings[1]->outputs) {
    return false;
  }
  std::set<int> first;
  std::set<int> second;
  follow_pointwise(r, siblings[0]->output(), first);
  follow_pointwise(r, siblings[1]->output(), second);
  return std::ranges::find_first_of(first, second) != first.end();
}

}  // namespace

std::optional<Value> flatten_matmul(Rewriter& r, const Node& node) {
  if (!is_any<op::MatMul>(node.op) || node.inputs[0].rank() == 2) return std::nullopt;
  Values operands = r.mapped(node.inputs);
  const Value right = without_broadcast(operands[1]);
  const Shape matrix{operands[1].dim(-2), operands[1].dim(-1)};
  const Shape& result = node.outputs[0].shape;
  const Dim rows = product({result.begin(), result.end() - 1});
  if (product(right.shape()) != product(matrix) || right.dim(-1) != matrix[1] ||
      right.dim(-2) != matrix[0] || product(operands[0].shape()) != rows * matrix[0]) {
    return std::nullopt;
  }
  operands[0] = r.reshape(operands[0], {rows, matrix[0]});
  operands[1] = r.reshape(right, matrix);
  return r.reshape(r.emit(node.op, operands), result);
}

std::optional<Value> split_batch_axis(Rewriter& r, const Node& node,
                                      const PrecisionPolicy& policy) {
  // With a longer K, copying the operands is a small part of the work.
  constexpr std::int64_t kLongestK = 128;
  if (!is_any<op::MatMul>(node.op) || node.output().rank() != 3 ||
      !r.capabilities().gains_from_half)
    return std::nullopt;
  const Value left = node.inputs[0];
  const bool has_16_bits = policy.has_16_bits(left.dtype(), node.sources);
  const View view = view_of(left);
  const auto is_aligned = [](const View::Factor& factor) {
    return factor.stride.is_multiple_of(8);
  };
  if (!has_16_bits || left.dim(2).upper_bound() > kLongestK || !left.dim(2).is_constant() ||
      !left.dim(2).is_multiple_of(8) || !node.output().dim(2).is_multiple_of(8) ||
      node.inputs[1].dim(0) != left.dim(0) || view.axes[0].size() != 2 ||
      view.axes[1].size() != 1 || view.axes[2].size() != 1 || view.axes[2][0].stride != 1 ||
      !std::ranges::all_of(view.axes[0], is_aligned) || !is_aligned(view.axes[1][0])) {
    return std::nullopt;
  }
  Values operands = r.mapped(node.inputs);
  for (Value& x : operands)
    x = r.reshape(x, {view.axes[0][0].size, view.axes[0][1].size, x.dim(1), x.dim(2)});
  return r.reshape(r.emit(node.op, operands), node.outputs[0].shape);
}

std::optional<Value> fold_into_weights(Rewriter& r, const Node& node) {
  if (node.outputs.empty() || !constant_side(node.output())) return std::nullopt;
  std::vector<AffineStep> steps;
  Value source = node.output();
  for (int depth = 0; depth < kLongestAffineChain && !has_constant_weights(source.node());
       ++depth) {
    const std::optional<int> side = constant_side(source);
    if (!side && !source.as<op::Reshape>()) return std::nullopt;
    if (side) steps.insert(steps.begin(), {source, source.input(*side)});
    source = source.input(side ? 1 - *side : 0);
    if (!r.has_one_use(source)) return std::nullopt;
  }
  const Node& matmul_node = source.node();
  if (!has_constant_weights(matmul_node)) return std::nullopt;
  const Dim channels = source.dim(-1);
  for (const AffineStep& step : steps) {
    if (!is_per_channel(step.constant, step.user, channels)) return std::nullopt;
    if (!is_pointwise(step.user, Opcode::mul) && !is_safe_shift(step.constant)) return std::nullopt;
  }

  const DataType wide = compute_type(source.dtype());
  Value bias = bias_of(r, matmul_node);
  Value scale = r.with_rank(r.scalar(wide, 1), 1);
  for (const AffineStep& step : steps) {
    const Value constant = r.mapped(step.constant);
    const Value vector = r.cast(r.reshape(constant, {product(constant.shape())}), wide);
    bias = r.binary(step.user.as<op::Pointwise>()->opcode, bias, vector);
    if (is_pointwise(step.user, Opcode::mul)) scale = r.mul(scale, vector);
  }
  Value weights = r.mapped(matmul_node.inputs[1]);
  if (scalar_of(scale) != 1) {
    if (!is_safe_scale(scale, weights)) return std::nullopt;
    Shape along(weights.rank(), 1);
    along[is_any<op::Conv>(matmul_node.op) ? 0 : 1] = scale.dim(0);
    weights = r.mul(weights, r.reshape(scale, along));
  }
  bias = r.constant(fold_constants(bias));
  const Value folded = r.emit(matmul_node.op, {r.mapped(matmul_node.inputs[0]), weights, bias});
  return r.reshape(folded, node.outputs[0].shape);
}

std::optional<Value> merge_matmuls(Rewriter& r, const Node& node) {
  constexpr std::size_t kMostUsers = 64;
  const auto can_merge = [&](const Node& other) {
    return is_any<op::MatMul>(other.op) && has_constant_weights(other) && !other.is_foldable &&
           other.inputs[0] == node.inputs[0] &&
           other.output().dim(1).is_multiple_of(kMergedColumnMultiple);
  };
  if (!can_merge(node) || r.users(node.inputs[0]).size() > kMostUsers) return std::nullopt;
  std::vector<const Node*> siblings;
  for (const Node* user : r.users(node.inputs[0])) {
    if (can_merge(*user)) siblings.push_back(user);
  }
  // Beside attention's projections, that of a parallel MLP keeps its activation as an epilogue.
  const auto has_function = [&](const Node* one) { return feeds_function(r, one->output()); };
  if (siblings.size() > 3 && std::ranges::count_if(siblings, has_function) == 1) {
    if (has_function(&node)) return std::nullopt;
    std::erase_if(siblings, has_function);
  }
  // Any other pair that pointwise ops follow gains more from an epilogue each.
  const auto has_epilogue = [&](const Node* one) { return feeds_pointwise(r, one->output()); };
  if (siblings.size() < (std::ranges::any_of(siblings, has_epilogue) ? 3 : 2) &&
      !are_gate_and_value(r, siblings))
    return std::nullopt;

  Values weights;
  Values biases;
  Sources sources;
  Dim start;
  for (const Node* sibling : siblings) {
    // Columns are joined as rows, the way in which most exporters store them.
    weights.push_back(r.transpose(r.mapped(sibling->inputs[1]), {1, 0}));
    biases.push_back(bias_of(r, *sibling));
    merge_sources(sources, sibling->sources);
    if (sibling->id < node.id) start = start + sibling->output().dim(1);
  }
  r.set_sources(sources);
  Values operands{r.mapped(node.inputs[0]), r.transpose(r.concat(weights, 0), {1, 0})};
  if (std::ranges::any_of(siblings, [](const Node* one) { return one->has_bias(); })) {
    operands.push_back(r.concat(biases, 0));
  }
  return r.slice(r.emit(op::MatMul{}, operands), 1, start, node.output().dim(1));
}

}  // namespace tinforge
