// The steps of a random graph that are written as exporters write them, for passes to rewrite.
#include <cmath>
#include <limits>

#include "support/random_graph/generator.hpp"

namespace tinforge::test {
namespace {

using enum Opcode;
using enum DataType;

double lowest_of(DataType type) {
  return type == float16    ? -65504
         : type == bfloat16 ? -0x1.FEp127
                            : std::numeric_limits<float>::lowest();
}

bool is_matrix(const Item& x) {
  return x.value.rank() >= 2 && x.value.dim(-1).is_constant() && x.value.dim(-1) != 0 &&
         x.value.dim(-1).value() <= 100;
}

}  // namespace

Value Generator::exact_constant(DataType type, const Ints& shape) {
  return b_.constant(random_tensor(type, shape, kExactRange, b_.random()));
}

// Causal, a band, padding, or any pattern at all, which may hide whole rows.
Value Generator::visible_keys(const Shape& scores) {
  const Value key = b_.iota(scores[3], 3, 4);
  const Value query = b_.iota(scores[2], 2, 4);
  if (chance(0.3)) return b_.binary(less_equal, key, b_.add(query, one_of({0, 0, -2, 40})));
  if (chance(0.2)) return b_.binary(less, b_.unary(abs, b_.sub(key, query)), 9);
  if (chance(0.3)) {
    const Range lengths{0, static_cast<double>(largest(scores[3]))};
    return b_.binary(less, key, b_.in(int64, {1, 1, 1, 1}, lengths));
  }
  Shape shape = scores;
  for (Dim& dim : shape) dim = chance(0.5) ? 1 : dim;
  return fresh(boolean, shape).value;
}

Step Generator::written_attention(const Item& given) {
  const DataType type = given.value.dtype();
  const bool suits = given.value.rank() == 4 && is_matrix(given) && chance(0.7) &&
                     largest(product(given.value.shape())) <= 2000;
  const Item x = suits ? given
                       : fresh(type,
                               {one_of({1, 1, 2}), one_of({1, 2}),
                                one_of<Dim>({1, 3, 17, 70, Dim::symbol("m")}), one_of({4, 8, 16})},
                               false);
  Shape shape = x.value.shape();
  shape[2] = one_of<Dim>({2, 5, 33, 70, 140, 200, Dim::symbol("m")});
  if (!fits(shape)) return std::nullopt;
  // Scores stay within 1, far from where a mask of -10000 rounds them otherwise in 16 bits.
  const double scale = 1 / (2 * terms(shape[3]) * std::max(x.scale, 1.0));
  const bool scales_first = chance(0.4);
  Value scores = b_.matmul(scales_first ? b_.mul(x.value, scale) : x.value,
                           b_.transpose(fresh(type, shape).value, {0, 1, 3, 2}));
  if (!scales_first) scores = chance(0.5) ? b_.mul(scores, scale) : b_.div(scores, 1 / scale);
  double allowance = 0;
  for (int count = below(4); count > 0; --count) {
    const double fill = one_of({-HUGE_VAL, lowest_of(type), lowest_of(type), -1e4});
    const Value hidden = b_.scalar(type, fill);
    const Value visible = visible_keys(scores.shape());
    if (chance(0.15)) {
      scores = b_.add(scores, b_.mul(fresh(type, {scores.dim(2), scores.dim(3)}).value, 0.25));
    } else if (chance(0.5)) {
      scores = chance(0.5) ? b_.select(visible, scores, hidden)
                           : b_.select(b_.unary(bit_not, visible), hidden, scores);
    } else {
      scores = b_.add(scores, b_.select(visible, b_.scalar(type, 0), hidden));
      // The last place of 10000 in float32.
      if (fill == -1e4) allowance = 1e-3;
    }
  }
  const bool widens = is_half(type) && chance(0.3);
  Value weights =
      b_.cast(b_.emit(op::Softmax{3}, {widens ? b_.cast(scores, float32) : scores}), type);
  if (chance(0.4)) weights = b_.select(b_.unary(is_nan, weights), b_.scalar(type, 0), weights);
  return computed(x, b_.matmul(weights, fresh(type, shape).value), 4, {.allowance = allowance});
}

Step Generator::written_norm(const Item& x) {
  if (x.value.rank() == 0) return std::nullopt;
  const Axes axes = some_axes(x);
  const Value centered = chance(0.6) ? b_.sub(x.value, b_.mean(x.value, axes)) : x.value;
  const Value squares = chance(0.5) ? b_.mul(centered, centered) : b_.binary(pow, centered, 2);
  const Value variance = b_.add(b_.mean(squares, axes), 1);
  const Value normal = chance(0.5)   ? b_.div(centered, b_.unary(sqrt, variance))
                       : chance(0.5) ? b_.div(centered, b_.binary(pow, variance, 0.5))
                                     : b_.mul(centered, b_.binary(pow, variance, -0.5));
  return scaled_and_shifted(computed(x, normal, 2 * std::max(x.scale, 1.0)));
}

Step Generator::written_gelu(const Item& x) {
  const Value cubic = b_.add(x.value, b_.mul(b_.binary(pow, x.value, 3), 0.044715));
  const Value curve = chance(0.5) ? b_.unary(erf, b_.div(x.value, std::sqrt(2)))
                                  : b_.unary(tanh, b_.mul(cubic, 0.7978845608028654));
  return computed(x, b_.mul(b_.mul(x.value, 0.5), b_.add(curve, 1)), std::max(x.scale, 1.0));
}

// Of exact values, as a zero or a sign decides whether the result is finite.
Step Generator::power(const Item& x) {
  if (!x.is_exact) return std::nullopt;
  const Value base = chance(0.3) ? b_.unary(neg, x.value) : x.value;
  return computed(x, b_.binary(pow, base, one_of({0.5, -0.5, -1.0, 2.0, 3.0, 4.0})), 16);
}

Item Generator::scaled_and_shifted(Item x) {
  const DataType type = x.value.dtype();
  const Dim& channels = x.value.dim(-1);
  for (int count = below(4); count > 0; --count) {
    const Value constant =
        exact_constant(type, {channels.is_constant() && chance(0.7) ? channels.value() : 1});
    if (chance(0.5)) {
      x = computed(x, b_.binary(one_of({add, sub}), x.value, constant), x.scale + 2);
    } else {
      const double size = x.scale < 200 ? one_of({1.0, 1.0, 0.01, 17.0}) : 0.01;
      x = computed(x, b_.mul(x.value, b_.mul(constant, size)), x.scale * 2 * size);
    }
  }
  return x;
}

Step Generator::scaled_matmul(const Item& x) {
  if (!is_matrix(x)) return std::nullopt;
  const Value weights = exact_constant(x.value.dtype(), {x.value.dim(-1).value(), some_size()});
  return scaled_and_shifted(
      computed(x, b_.matmul(x.value, weights), x.scale * terms(x.value.dim(-1))));
}

Step Generator::stacked_matmuls(const Item& x) {
  Step hidden = scaled_matmul(x);
  if (!hidden || chance(0.3)) return hidden;
  for (int count = below(3); count > 0; --count) {
    const Item before = tamed(*hidden);
    hidden = chance(0.5)   ? unary(before)
             : chance(0.5) ? written_gelu(before)
                           : written_norm(before);
    if (!hidden || !is_float(hidden->value.dtype())) return hidden;
  }
  items_.push_back(*hidden);
  items_.back().is_used = chance(0.7);
  return scaled_matmul(tamed(*hidden));
}

// Adding and subtracting a number whose last place is 1 rounds to an integer.
Step Generator::rounding_idiom(const Item& x) {
  const DataType type = x.value.dtype();
  if (!x.is_exact) return std::nullopt;
  Value value = x.value;
  // These sums are exact too, unless they are stored in fewer bits.
  if (is_matrix(x) && x.value.dim(-1).value() <= 8 && !is_half(type) && !storage_type_)
    value = b_.matmul(value, exact_constant(type, {x.value.dim(-1).value(), some_size()}));
  const int bits = type == float16 ? 10 : type == bfloat16 ? 7 : type == float32 ? 23 : 52;
  const double rounder = std::ldexp(1.5, bits);
  return computed(x, b_.sub(b_.add(value, rounder), rounder), 8);
}

Step Generator::sibling_matmuls(const Item& x) {
  if (!is_matrix(x)) return std::nullopt;
  const DataType type = x.value.dtype();
  const auto product = [&] {
    const Value sums = b_.matmul(x.value, exact_constant(type, {x.value.dim(-1).value(), 8}));
    return chance(0.5) ? b_.add(sums, exact_constant(type, {8})) : sums;
  };
  return computed(x, b_.concat({product(), product(), product()}, x.value.rank() - 1),
                  x.scale * terms(x.value.dim(-1)) + 2);
}

// QuantizeLinear and DequantizeLinear on the operand, the weights, or both.
Step Generator::quantized_matmul(const Item& x) {
  const DataType type = x.value.dtype();
  if (!is_matrix(x) || type == float64) return std::nullopt;
  const auto dequantized = [&](Value quantized, Value zero, Value scale) {
    return b_.cast(b_.mul(b_.sub(b_.cast(quantized, float32), b_.cast(zero, float32)), scale),
                   type);
  };
  Value left = x.value;
  if (x.is_exact && chance(0.8)) {
    const DataType quantized = one_of({int8, uint8});
    const double zero = quantized == int8 ? one_of({0, 0, -3}) : 128;
    const Value steps = b_.add(b_.unary(round, b_.div(b_.cast(left, float32), 0.125)), zero);
    // Wider bounds would leave the values' usual size.
    left = dequantized(b_.cast(b_.clip(steps, zero - 16, zero + 16), quantized),
                       b_.scalar(quantized, zero), b_.scalar(float32, 0.125));
  }
  const std::int64_t columns = some_size();
  const DataType quantized = one_of({int8, uint8});
  const auto some_bytes = [&](const Ints& shape) {
    return b_.constant(random_tensor(quantized, shape, usual_range(quantized), b_.random()));
  };
  const Value scale =
      b_.mul(b_.add(exact_constant(float32, {chance(0.5) ? columns : 1}), 3), 1.0 / 32);
  const Value weights = dequantized(some_bytes({x.value.dim(-1).value(), columns}),
                                    some_bytes({chance(0.5) ? columns : 1}), scale);
  return computed(x, b_.matmul(left, weights), 2 * std::max(x.scale, 2.0) * terms(x.value.dim(-1)));
}

// Those for which tactics differ most: for Winograd's method, in groups, and a network's first.
Step Generator::image_convolution(const Item& given) {
  const DataType type = given.value.dtype();
  const bool is_stem = chance(0.3);
  const std::int64_t channels = is_stem ? one_of({1, 3}) : one_of({16, 24, 32});
  const std::int64_t groups = is_stem ? 1 : one_of({1, 1, 2, 4, 8});
  const std::int64_t side = is_stem ? one_of({3, 7}) : 3;
  const std::int64_t stride = is_stem ? one_of({2, 2, 3}) : 1;
  const Item x = fresh(
      type, {one_of<Dim>({1, Dim::symbol("n")}), 5 + below(9), 9 + below(8), channels}, false);
  const WindowSpec spec{{side, side}, {stride, stride}};
  const Value weights = exact_constant(type, {one_of({16, 32}), side, side, channels / groups});
  Value image = x.value;
  if (chance(0.3)) {
    image = b_.pad(image, {0, below(3), below(4) - 1, 0}, {0, below(4) - 1, below(3), 0},
                   b_.scalar(type, one_of({0, 0, 1})));
  }
  const Value sums = b_.emit(op::Conv{spec.over(image), groups}, {image, weights});
  return scaled_and_shifted(
      computed(x, sums, 4 * std::sqrt(terms(side * side * channels / groups))));
}

}  // namespace tinforge::test
