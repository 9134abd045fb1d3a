// Attention fusion: finds softmax(q k') v, with any scales, casts, soft cap, added masks and
// selections on the scores. Those steps become one mask: what they make of zero scores, and where
// they replace a score. It assumes that moving a positive scale changes only rounding, so the scale
// is bounded.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/composites.hpp"
#include "passes/patterns.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr int kLongestChain = 12;

bool have_same_matrices(Value x, Value y) {
  return x.rank() >= 2 && y.rank() >= 2 && x.dim(-1) == y.dim(-1) && x.dim(-2) == y.dim(-2);
}

bool is_float_cast(Value value) {
  return is_pointwise(value, Opcode::cast) && is_float(value.dtype()) &&
         compute_type(value.input(0).dtype()) == compute_type(value.dtype());
}

bool only_relabels(Value value) {
  return is_float_cast(value) ||
         (value.as<op::Reshape>() && have_same_matrices(value, value.input(0)));
}

// (operand, factor), if the value is one operand times a constant.
std::optional<std::pair<Value, double>> as_scaled(Value value) {
  const bool is_mul = is_pointwise(value, Opcode::mul);
  if (!is_mul && !is_pointwise(value, Opcode::div)) return std::nullopt;
  for (const int side : {1, 0}) {
    const std::optional<double> factor = scalar_of(value.input(side));
    if (factor && *factor > 0 && std::isfinite(*factor) && (is_mul || side == 1)) {
      return std::pair(value.input(1 - side), is_mul ? *factor : 1 / *factor);
    }
  }
  return std::nullopt;
}

struct ScoreStep {
  Value node;  ///< A pointwise op.
  int scores_input;
};

struct Scores {
  Value matmul;
  double scale = 1;
  double softcap = 0;
  std::vector<ScoreStep> steps;  ///< The last first.
};

bool is_masking(const ScoreStep& step) {
  return is_pointwise(step.node, Opcode::add) || is_pointwise(step.node, Opcode::select);
}

std::optional<Scores> match_scores(const Rewriter& r, Value value, Scores so_far, int depth = 0) {
  if (depth == kLongestChain || !r.has_one_use(value)) return std::nullopt;
  if (value.as<op::MatMul>()) {
    so_far.matmul = value;
    return so_far;
  }
  if (is_float_cast(value) || value.as<op::Reshape>()) {
    if (is_float_cast(value)) so_far.steps.push_back({value, 0});
    return match_scores(r, value.input(0), so_far, depth + 1);
  }
  if (const auto scaled = as_scaled(value)) {
    so_far.scale *= scaled->second;
    so_far.steps.push_back({value, value.input(0) == scaled->first ? 0 : 1});
    return match_scores(r, scaled->first, so_far, depth + 1);
  }
  if (so_far.softcap != 0) return std::nullopt;
  if (is_pointwise(value, Opcode::tanh)) {
    so_far.softcap = so_far.scale;
    return match_scores(r, value.input(0), so_far, depth + 1);
  }
  if (!is_masking({value})) return std::nullopt;
  const int first = is_pointwise(value, Opcode::select) ? 1 : 0;
  for (const int side : {first, first + 1}) {
    if (value.input(side).shape() != value.shape()) continue;
    Scores masked = so_far;
    masked.steps.push_back({value, side});
    if (auto found = match_scores(r, value.input(side), masked, depth + 1)) return found;
  }
  return std::nullopt;
}

// The operand without the constant factors on it or under its views, which go to `scale`.
Value unscaled(Rewriter& r, Value old, double& scale, int depth = 0) {
  if (depth == kLongestChain) return r.mapped(old);
  if (is_view(old.node().op))
    return r.emit(old.node().op, {unscaled(r, old.input(0), scale, depth + 1)});
  const auto scaled = as_scaled(old);
  if (!scaled) return r.mapped(old);
  scale *= scaled->second;
  return unscaled(r, scaled->first, scale, depth + 1);
}

// The 16-bit values, if a model that has such scores only widens them to match a float32 mask.
Value unwidened(Rewriter& r, Value old, DataType half, int depth = 0) {
  if (is_float_cast(old) && is_half(half) && old.input(0).dtype() == half)
    return r.mapped(old.input(0));
  if (!is_view(old.node().op) || depth == kLongestChain) return {};
  const Value inner = unwidened(r, old.input(0), half, depth + 1);
  return inner ? r.emit(old.node().op, {inner}) : inner;
}

// [batch, heads], as the model or the queries' layout has them.
Shape batch_and_heads(const Scores& scores) {
  for (const ScoreStep& step : scores.steps) {
    if (is_masking(step) && step.node.rank() == 4 && have_same_matrices(step.node, scores.matmul))
      return {step.node.dim(0), step.node.dim(1)};
  }
  const Shape& shape = scores.matmul.shape();
  if (shape.size() > 3) return {product({shape.begin(), shape.end() - 3}), shape[shape.size() - 3]};
  if (shape.size() == 2) return {1, 1};
  const auto factors = view_of(scores.matmul.input(0)).axes[0];
  return factors.size() == 2 ? Shape{factors[0].size, factors[1].size} : Shape{shape[0], 1};
}

// From a tensor that broadcasts to `leading` matrices, to one that broadcasts to `outer` matrices.
Value regrouped(Rewriter& r, Value x, Shape leading, Shape outer) {
  const Shape matrix{x.dim(-2), x.dim(-1)};
  if (product({x.shape().begin(), x.shape().end() - 2}) == 1)
    outer = leading = {1, 1};
  else if (leading == outer)
    return x;
  else {
    leading.insert(leading.end(), matrix.begin(), matrix.end());
    x = r.broadcast_to(x, leading);
  }
  return r.reshape(x, {outer[0], outer[1], matrix[0], matrix[1]});
}

Shape leading_axes(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

constexpr double kSmallestAbsorbing = 64;

// It is false for a choice among numbers that are small or infinite, as most causal masks are.
bool may_absorb(Value mask, int depth = 0) {
  if (const auto number = scalar_of(mask))
    return std::isfinite(*number) && std::abs(*number) >= kSmallestAbsorbing;
  const auto is_below = [&](int input) { return may_absorb(mask.input(input), depth + 1); };
  if (depth == kLongestChain) return true;
  if (is_view(mask.node().op) || is_float_cast(mask)) return is_below(0);
  return !is_pointwise(mask, Opcode::select) || is_below(1) || is_below(2);
}

// Added in 16 bits, a mask that is large all along a row rounds the scores away, and kernels that
// add in float32 must do the same. Softmax ignores a shift of a row, so such a row is shifted to a
// magnitude at which float32 is as coarse.
Value absorbing_as(Builder& b, DataType half, Value mask) {
  constexpr double kAbsorbsInFloat32 = 1e20;
  const double further_bits = half == DataType::float16 ? 13 : 16;
  mask = b.cast(mask, DataType::float32);
  const Value peak = b.reduce(ReduceKind::max, mask, {3});
  const Value size = b.unary(Opcode::abs, peak);
  const Value moves =
      b.binary(Opcode::bit_and, b.binary(Opcode::less, size, kAbsorbsInFloat32),
               b.binary(Opcode::less_equal, b.scalar(DataType::float32, kSmallestAbsorbing), size));
  return b.select(moves, b.add(b.sub(mask, peak), b.mul(peak, std::exp2(further_bits))), mask);
}

Value mask_of(Rewriter& r, const Scores& scores, const Shape& outer) {
  Mask mask;
  std::optional<DataType> added_half;
  for (const auto& [node, side] : std::views::reverse(scores.steps)) {
    if (!mask.values && !is_masking({node})) continue;
    Values operands = node.node().inputs;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (i == side) continue;
      Value x = r.mapped(operands[i]);
      // A bias for the rows and the columns of an image is added in a view that splits the axes.
      const Value like = have_same_matrices(node, scores.matmul) ? node : scores.matmul;
      if (like != node && product(x.shape()) == 1)
        x = r.reshape(x, {1, 1});
      else if (like != node)
        x = r.reshape(r.broadcast_to(x, node.shape()), like.shape());
      operands[i] = regrouped(r, x, leading_axes(like), outer);
    }
    operands[side] = mask.values ? mask.values : r.scalar(node.dtype(), 0);
    const Opcode opcode = node.as<op::Pointwise>()->opcode;
    if (opcode == Opcode::add && is_half(node.dtype())) added_half = node.dtype();
    mask.values = opcode == Opcode::cast                  ? r.cast(mask.values, node.dtype())
                  : opcode == Opcode::add && !mask.values ? operands[1 - side]
                                                          : r.pointwise(opcode, operands);
    if (opcode != Opcode::select) continue;
    const Value replaces = side == 2 ? operands[0] : r.unary(Opcode::bit_not, operands[0]);
    mask.replaces = mask.replaces ? r.binary(Opcode::bit_or, mask.replaces, replaces) : replaces;
  }
  if (added_half && may_absorb(mask.values))
    mask.values = absorbing_as(r, *added_half, without_broadcast(mask.values));
  return without_broadcast(pack_mask(r, mask));
}

// Exporters repeat each shared key and value head; the kernel can share them itself.
void share_heads(Rewriter& r, Value& keys, Value& values) {
  const auto repeats_of = [](Value x) {
    const auto factors = view_of(x).axes[2];
    return factors.size() == 2 && factors[1].stride == 0 ? factors[1].size : Dim(1);
  };
  const Dim repeats = repeats_of(keys);
  const std::optional<Dim> heads = exact_div(keys.dim(2), repeats);
  if (repeats == 1 || repeats_of(values) != repeats || !heads) return;
  for (Value* x : {&keys, &values}) {
    const Value split = r.reshape(*x, {x->dim(0), x->dim(1), *heads, repeats, x->dim(3)});
    *x = r.reshape(r.slice(split, 3, 0, 1), {x->dim(0), x->dim(1), *heads, x->dim(3)});
  }
}

}  // namespace

std::optional<Value> put_weights_first(Rewriter& r, const Node& node) {
  if (!is_any<op::MatMul>(node.op) || node.has_bias()) return std::nullopt;
  const auto swapped = [&](Value x) {
    Axes order = identity_order(x.rank());
    std::swap(order.end()[-1], order.end()[-2]);
    return r.transpose(x, order);
  };
  Value weights = node.inputs[1];
  const auto* transpose = weights.as<op::Transpose>();
  if (transpose == nullptr || transpose->order.back() != weights.rank() - 2 ||
      !std::is_sorted(transpose->order.begin(), transpose->order.end() - 1))
    return std::nullopt;
  weights = weights.input(0);
  const auto* softmax = weights.as<op::Softmax>();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1 || !r.has_one_use(weights))
    return std::nullopt;
  return swapped(r.emit(node.op, {r.mapped(weights), swapped(r.mapped(node.inputs[0]))}));
}

std::optional<Value> recover_attention(Rewriter& r, const Node& node) {
  if (!is_any<op::MatMul>(node.op) || node.has_bias()) return std::nullopt;
  Value weights = node.inputs[0];
  op::Attention attention{1, false};
  std::size_t softmax_uses = 1;
  for (int depth = 0; depth < kLongestChain && r.has_one_use(weights); ++depth) {
    if (is_pointwise(weights, Opcode::select) && scalar_of(weights.input(1)) == 0 &&
        is_pointwise(weights.input(0), Opcode::is_nan) &&
        weights.input(0).input(0) == weights.input(2)) {
      attention.zeroes_nan_rows = true;
      softmax_uses = 2;
      weights = weights.input(2);
    } else if (only_relabels(weights)) {
      weights = weights.input(0);
    }
  }
  const auto* softmax = weights.as<op::Softmax>();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1 ||
      r.users(weights).size() != softmax_uses || (softmax_uses == 1 && !r.has_one_use(weights))) {
    return std::nullopt;
  }
  const std::optional<Scores> scores = match_scores(r, weights.input(0), {});
  if (!scores || scores->matmul.node().has_bias() || !have_same_matrices(weights, scores->matmul))
    return std::nullopt;
  const Value scores_matmul = scores->matmul;
  const Shape outer = batch_and_heads(*scores);
  const Value result = node.output();
  const DataType type = scores_matmul.dtype();
  const Value values =
      type == result.dtype() ? r.mapped(node.inputs[1]) : unwidened(r, node.inputs[1], type);
  if (!values || product(outer) == 0 || product(leading_axes(result)) != product(outer) ||
      product(leading_axes(scores_matmul)) != product(outer) ||
      !is_claimed(r.capabilities(), type, scores_matmul.input(0).dim(-1), result.dim(-1),
                  product(scores_matmul.shape()))) {
    return std::nullopt;
  }

  attention.scale = scores->scale;
  attention.softcap = scores->softcap;
  const auto operand = [&](Value x, Value user, const Axes& order) {
    x = regrouped(r, x, leading_axes(user), outer);
    return r.transpose(r.broadcast_to(x, {outer[0], outer[1], x.dim(2), x.dim(3)}), order);
  };
  Values operands{
      operand(unscaled(r, scores_matmul.input(0), attention.scale), scores_matmul, {0, 2, 1, 3}),
      operand(unscaled(r, scores_matmul.input(1), attention.scale), scores_matmul, {0, 3, 1, 2}),
      operand(values, result, {0, 2, 1, 3})};
  if (std::max({attention.scale, 1 / attention.scale, attention.softcap}) > kLargestAttentionScale)
    return std::nullopt;
  share_heads(r, operands[1], operands[2]);
  attention.has_mask = std::ranges::any_of(scores->steps, is_masking);
  if (attention.has_mask) operands.push_back(mask_of(r, *scores, outer));
  const Value mixed = r.cast(r.emit(attention, operands), result.dtype());
  return r.reshape(r.transpose(mixed, {0, 2, 1, 3}), result.shape());
}

}  // namespace tinforge
