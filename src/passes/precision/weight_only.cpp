// Weight-only quantisation: a matmul by (quantized - zero) * scale keeps its weights in 4 or 8
// bits, with a scale and zero point for each block along K. All three must be constants, which it
// reads to find the blocks; it assumes nothing of activations.

#include "passes/precision/weight_only.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "passes/precision/integer_matmul.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

using enum DataType;

// With shorter blocks, scales and zero points would take about as much memory as floats do.
constexpr std::int64_t kShortestBlock = 4;

bool depends_on_constants_alone(Value x, int& budget) {
  const Node& node = x.node();
  if (node.is_foldable) return true;
  const bool is_plain = is_view(node.op) || is_any<op::Pointwise, op::Concat, op::Gather>(node.op);
  return --budget > 0 && is_plain && is_static(x.shape()) &&
         std::ranges::all_of(node.inputs,
                             [&](Value one) { return depends_on_constants_alone(one, budget); });
}

// A term of (quantized - zero) * scale, which `views` turn into the shape of the weights.
struct Term {
  Value value;
  Shape shape;
  std::vector<const Node*> views;

  Value spread(Rewriter& r) const {
    Value x = r.broadcast_to(r.mapped(value), shape);
    for (const Node* view : std::views::reverse(views)) x = r.emit(view->op, {x});
    return x;
  }
};

struct QuantizedWeightTerms {
  Term quantized;
  Term scale;
  std::optional<Term> zero;
  std::vector<double> levels;
};

std::optional<QuantizedWeightTerms> match_quantized_weights(Value x, int scale_side) {
  QuantizedWeightTerms found;
  std::vector<const Node*> views;
  const auto skip_views = [&] {
    for (; is_view(x.node().op); x = x.input(0)) views.push_back(&x.node());
  };
  const auto take = [&](int side) {
    const Term term{x.input(side), x.shape(), views};
    x = x.input(1 - side);
    return x.shape() == term.shape ? std::optional(term) : std::nullopt;
  };
  skip_views();
  if (is_pointwise(x, Opcode::cast) && is_half(x.dtype()) && x.input(0).dtype() == float32) {
    x = x.input(0);
    skip_views();
  }
  if (!is_pointwise(x, Opcode::mul)) return std::nullopt;
  const std::optional<Term> scale = take(scale_side);
  if (!scale) return std::nullopt;
  found.scale = *scale;
  skip_views();
  if (is_pointwise(x, Opcode::sub)) {
    found.zero = take(1);
    if (!found.zero) return std::nullopt;
    skip_views();
  }
  if (x.as<op::Gather>() && x.input(0).node().is_foldable && x.input(0).shape() == Shape{16} &&
      x.dtype() == float32) {
    found.levels = to_vector<double>(evaluate_constants(x.input(0)));
    if (!std::ranges::all_of(found.levels, [](double one) { return std::isfinite(one); }))
      return std::nullopt;
    x = x.input(1);
    skip_views();
  }
  const bool is_repeated =
      std::ranges::any_of(views, [](const Node* view) { return is_any<op::Broadcast>(view->op); });
  if (is_repeated || !is_pointwise(x, Opcode::cast) || !is_byte(x.input(0).dtype()))
    return std::nullopt;
  found.quantized = {x.input(0), x.shape(), views};
  return found;
}

Ints offsets_along(const std::vector<View::Factor>& factors) {
  Ints offsets{0};
  for (const View::Factor& factor : factors) {
    Ints finer;
    for (const std::int64_t outer : offsets) {
      for (std::int64_t i = 0; i < factor.size.value(); ++i)
        finer.push_back(outer + i * factor.stride.value());
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// `base` repeated to the shape of `wanted`, as rows or as columns, if that gives its values.
std::optional<op::Constant> arranged_like(const op::Constant& base, const Tensor& wanted) {
  const Ints& shape = wanted.shape();
  for (const bool is_transposed : {true, false}) {
    for (const Ints& own : {shape, Ints{1, shape[1]}, Ints{shape[0], 1}, Ints{1, 1}}) {
      if (element_count(own) != base.value.size()) continue;
      op::Constant x = derive(op::Reshape{{own[is_transposed], own[!is_transposed]}}, {base});
      if (is_transposed) x = derive(op::Transpose{{1, 0}}, {x});
      if (own != shape) x = derive(op::Broadcast{to_shape(shape)}, {x});
      if (bytes_of(x.value) == bytes_of(wanted)) return x;
    }
  }
  return std::nullopt;
}

op::Constant shifted(const op::Constant& x, int shift) {
  if (shift == 0) return x;
  const DataType type = x.value.type();
  const Ints ones(x.value.shape().size(), 1);
  return derive(op::Pointwise{Opcode::add, type}, {x, {integer_tensor(type, ones, {shift})}});
}

// One row of a matrix for each of the longest equal blocks in which its rows repeat. The matrix is
// a broadcast, so it is read through its views and never made.
std::optional<op::Constant> distinct_rows(Value matrix) {
  const View view = view_of(matrix);
  const op::Constant base =
      derive(op::Pointwise{Opcode::cast, float32}, {fold_constants(view.base)});
  const float* values = base.value.values<float>().data() + view.offset.value();
  const Ints rows = offsets_along(view.axes[0]);
  const Ints columns = offsets_along(view.axes[1]);
  std::int64_t block = std::ssize(rows);
  for (std::int64_t k = 1; k < std::ssize(rows); ++k) {
    const auto differs = [&](std::int64_t n) {
      return values[rows[k] + n] != values[rows[k - 1] + n];
    };
    if (rows[k] != rows[k - 1] && std::ranges::any_of(columns, differs)) block = std::gcd(block, k);
  }
  if (block < kShortestBlock) return std::nullopt;
  Tensor result = uninitialised_tensor(float32, {std::ssize(rows) / block, std::ssize(columns)});
  float* target = result.values<float>().data();
  for (std::int64_t k = 0; k < std::ssize(rows); k += block) {
    for (const std::int64_t n : columns) *target++ = values[rows[k] + n];
  }
  return arranged_like(base, result).value_or(op::Constant{result});
}

// The quantised values made unsigned, in 4 bits if they fit, and what was added to them.
std::pair<op::Constant, int> as_unsigned(const op::Constant& stored) {
  const auto bytes = stored.value.values<std::uint8_t>();
  const auto fit_in_four_bits = [&](int shift) {
    return std::ranges::all_of(
        bytes, [&](std::uint8_t byte) { return static_cast<std::uint8_t>(byte + shift) < 16; });
  };
  const bool is_signed = stored.value.type() == int8;
  const int small_shift = is_signed && !fit_in_four_bits(0) ? 8 : 0;
  const bool is_small = fit_in_four_bits(small_shift);
  const int shift = is_small ? small_shift : is_signed ? 128 : 0;
  const op::Constant bits = shifted(derive(op::Pointwise{Opcode::bitcast, uint8}, {stored}), shift);
  return {derive(op::Pointwise{Opcode::bitcast, is_small ? uint4 : uint8}, {bits}), shift};
}

}  // namespace

std::optional<Value> keep_weights_quantized(Rewriter& r, const Node& node) {
  if (!r.capabilities().multiplies_bytes || !is_any<op::MatMul>(node.op) || node.has_bias() ||
      !has_byte_form(node) || !is_float(node.outputs[0].dtype)) {
    return std::nullopt;
  }
  auto terms = match_quantized_weights(node.inputs[1], 1);
  if (!terms) terms = match_quantized_weights(node.inputs[1], 0);
  int budget = 64;
  if (!terms || !depends_on_constants_alone(node.inputs[1], budget)) return std::nullopt;
  const std::optional<op::Constant> scales = distinct_rows(terms->scale.spread(r));
  if (!scales) return std::nullopt;
  const auto [quantized, shift] = as_unsigned(fold_constants(terms->quantized.spread(r)));
  // A negative index, or one out of range, is the gather's own business.
  if (!terms->levels.empty() && (shift != 0 || quantized.value.type() != uint4))
    return std::nullopt;
  const Value zero = terms->zero ? terms->zero->spread(r)
                                 : r.broadcast_to(r.scalar(float32, 0), node.inputs[1].shape());
  const std::optional<op::Constant> zeros = distinct_rows(zero);
  if (!zeros) return std::nullopt;
  const Value bias = r.constant(Tensor(float32, {quantized.value.shape()[1]}));
  const DataType type = r.capabilities().gains_from_half ? node.outputs[0].dtype : float32;
  const Value accumulators =
      r.emit(op::WeightOnlyMatMul{terms->levels},
             {r.cast(r.mapped(node.inputs[0]), type), r.constant(quantized), bias,
              r.constant(*scales), r.constant(shifted(*zeros, shift))});
  return r.cast(accumulators, node.outputs[0].dtype);
}

}  // namespace tinforge
