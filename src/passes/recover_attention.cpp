#include <cmath>

#include "passes/patterns.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr int kLongestChain = 12;
// Adding this much or more leaves nothing of any score, so it is the same as selecting it.
constexpr double kAbsorbingFill = -1e20;

bool keeps_matrix(Value reshape) {
  const Value x = reshape.input(0);
  return x.rank() >= 2 && reshape.rank() >= 2 && x.dim(-1) == reshape.dim(-1) &&
         x.dim(-2) == reshape.dim(-2);
}

bool is_float_cast(Value value) {
  return is_pointwise(value, Opcode::cast) && is_float(value.dtype()) &&
         compute_type(value.input(0).dtype()) == compute_type(value.dtype());
}

bool only_relabels(Value value) {
  return is_float_cast(value) || (value.as<op::Reshape>() && keeps_matrix(value));
}

// (operand, factor), if the value is one operand times a constant.
std::optional<std::pair<Value, double>> as_scaled(Value value) {
  const bool is_product = is_pointwise(value, Opcode::mul);
  if (!is_product && !is_pointwise(value, Opcode::div)) return std::nullopt;
  for (const int side : {1, 0}) {
    const std::optional<double> factor = scalar_of(value.input(side));
    if (factor && *factor > 0 && std::isfinite(*factor) && (is_product || side == 1)) {
      return std::pair(value.input(1 - side), is_product ? *factor : 1 / *factor);
    }
  }
  return std::nullopt;
}

struct MaskTerm {
  Value node;  ///< An add or a select.
  int scores_input;
  double factor;
};

struct Scores {
  Value product;
  double scale = 1;
  std::vector<MaskTerm> masks;
};

std::optional<Scores> match_scores(const Rewriter& r, Value value, Scores so_far, int depth = 0) {
  if (depth == kLongestChain || !r.has_one_use(value)) return std::nullopt;
  if (value.as<op::MatMul>()) {
    so_far.product = value;
    return so_far;
  }
  if (only_relabels(value)) return match_scores(r, value.input(0), so_far, depth + 1);
  if (const auto scaled = as_scaled(value)) {
    so_far.scale *= scaled->second;
    return match_scores(r, scaled->first, so_far, depth + 1);
  }
  const bool is_select = is_pointwise(value, Opcode::select);
  if (!is_select && !is_pointwise(value, Opcode::add)) return std::nullopt;
  const int first = is_select ? 1 : 0;
  for (const int side : {first, first + 1}) {
    if (value.input(side).shape() != value.shape()) continue;
    if (is_select && !(scalar_of(value.input(3 - side)).value_or(0) <= kAbsorbingFill)) continue;
    Scores masked = so_far;
    masked.masks.push_back({value, side, so_far.scale});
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

// [batch, heads], as the model or the queries' layout has them.
Shape batch_and_heads(const Scores& scores) {
  for (const MaskTerm& term : scores.masks) {
    if (term.node.rank() == 4) return {term.node.dim(0), term.node.dim(1)};
  }
  const Shape& shape = scores.product.shape();
  if (shape.size() > 3) return {product({shape.begin(), shape.end() - 3}), shape[shape.size() - 3]};
  if (shape.size() == 2) return {1, 1};
  const auto factors = view_of(scores.product.input(0)).axes[0];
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

Value mask_of(Rewriter& r, const Scores& scores, const Shape& outer) {
  Value total;
  for (const MaskTerm& term : scores.masks) {
    Value part;
    if (is_pointwise(term.node, Opcode::add)) {
      part = r.mapped(term.node.input(1 - term.scores_input));
    } else {
      Values operands{r.mapped(term.node.input(0)), {}, {}};
      operands[term.scores_input] = r.scalar(term.node.dtype(), 0);
      operands[3 - term.scores_input] = r.mapped(term.node.input(3 - term.scores_input));
      part = r.pointwise(Opcode::select, operands);
    }
    part = without_broadcast(r.mul(r.cast(part, DataType::float32), term.factor));
    part = regrouped(r, part, leading_axes(term.node), outer);
    total = total ? r.add(total, part) : part;
  }
  return total;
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

std::optional<Value> recover_attention(Rewriter& r, const Node& node) {
  if (!is_any<op::MatMul>(node.op) || node.inputs.size() != 2) return std::nullopt;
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
  if (!scores || scores->product.node().inputs.size() != 2) return std::nullopt;
  const Value product_value = scores->product;
  const Shape outer = batch_and_heads(*scores);
  const Value result = node.output();
  if (product_value.dtype() != result.dtype() || product(leading_axes(result)) != product(outer) ||
      product(leading_axes(product_value)) != product(outer) ||
      !is_claimed(r.capabilities(), result.dtype(), product_value.input(0).dim(-1),
                  result.dim(-1))) {
    return std::nullopt;
  }

  attention.scale = scores->scale;
  const auto operand = [&](Value x, Value user, const Axes& order) {
    x = regrouped(r, x, leading_axes(user), outer);
    return r.transpose(r.broadcast_to(x, {outer[0], outer[1], x.dim(2), x.dim(3)}), order);
  };
  Values operands{
      operand(unscaled(r, product_value.input(0), attention.scale), product_value, {0, 2, 1, 3}),
      operand(unscaled(r, product_value.input(1), attention.scale), product_value, {0, 3, 1, 2}),
      operand(r.mapped(node.inputs[1]), result, {0, 2, 1, 3})};
  share_heads(r, operands[1], operands[2]);
  if (!scores->masks.empty()) operands.push_back(mask_of(r, *scores, outer));
  return r.reshape(r.transpose(r.emit(attention, operands), {0, 2, 1, 3}), result.shape());
}

}  // namespace tinforge
