// QDQ fusion: a matmul or convolution of dequantised operands becomes an 8-bit one, whose
// accumulators are corrected for the zero points and then scaled. Zero points must be values of the
// quantised type, and K small enough that int32 cannot overflow.

#include "passes/precision/integer_matmul.hpp"

#include <algorithm>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "passes/patterns.hpp"

namespace tinforge {
namespace {

using enum DataType;

// Up to this K, a dot product of differences of bytes is exact in float32: 2^24 / 255^2.
constexpr std::int64_t kLargestExactFloatK = 258;

// (quantized - zero) * scale. The zero point and the scale may be missing. They have one element,
// or one for each channel.
struct Dequantized {
  Value quantized;
  Value zero;
  Value scale;
  std::vector<const Node*> views;  ///< From the operand down to the quantised values.
  bool is_float8 = false;          ///< The quantised values are then its bits.
};

// The axis of a view's input that is `axis` of its result.
std::optional<int> axis_before(const Node& view, std::optional<int> axis) {
  if (!axis) return axis;
  if (const auto* transpose = std::get_if<op::Transpose>(&view.op)) return transpose->order[*axis];
  if (!is_any<op::Reshape>(view.op)) return std::nullopt;
  const Shape& from = view.inputs[0].shape();
  const Shape& to = view.outputs[0].shape;
  for (int candidate = 0; candidate < std::ssize(from); ++candidate) {
    if (from[candidate] == to[*axis] && product({from.begin(), from.begin() + candidate}) ==
                                            product({to.begin(), to.begin() + *axis})) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::optional<Dequantized> match_dequantized(Value x, std::optional<int> channel_axis) {
  Dequantized found;
  const auto skip_views = [&] {
    for (; is_view(x.node().op); x = x.input(0)) {
      found.views.push_back(&x.node());
      channel_axis = axis_before(x.node(), channel_axis);
    }
  };
  const auto take_parameter = [&](int side, Value& parameter) {
    const Value one = x.input(side);
    const Dim count = product(one.shape());
    const bool fits = count == 1 || (channel_axis && count == one.dim(*channel_axis));
    if (!fits || x.input(1 - side).shape() != x.shape()) return false;
    parameter = one;
    x = x.input(1 - side);
    skip_views();
    return true;
  };
  skip_views();
  if (is_pointwise(x, Opcode::cast) && is_half(x.dtype()) && x.input(0).dtype() == float32) {
    x = x.input(0);
    skip_views();
  }
  if (is_pointwise(x, Opcode::mul) && is_float(x.dtype())) {
    if (!take_parameter(1, found.scale) && !take_parameter(0, found.scale)) return std::nullopt;
  }
  if (is_pointwise(x, Opcode::sub) && !take_parameter(1, found.zero)) return std::nullopt;
  found.is_float8 = is_pointwise(x, Opcode::from_float8);
  if (!found.is_float8 &&
      (!is_pointwise(x, Opcode::cast) || !is_byte(x.input(0).dtype()) || is_half(x.dtype()))) {
    return std::nullopt;
  }
  found.quantized = x.input(0);
  return found;
}

// Whether the zero point is a value of the quantised type, as padding and exact results need.
bool is_representable(Value zero, DataType type) {
  if (!zero) return true;
  if (!zero.node().is_foldable) {
    while (is_view(zero.node().op)) zero = zero.input(0);
    return is_pointwise(zero, Opcode::cast) && zero.input(0).dtype() == type;
  }
  const Tensor values = evaluate_constants(zero);
  return to_vector<double>(values) == to_vector<double>(converted(values, type));
}

Value viewed_quantized(Rewriter& r, const Dequantized& operand) {
  Value quantized = r.mapped(operand.quantized);
  for (std::size_t i = operand.views.size(); i-- > 0;)
    quantized = r.emit(operand.views[i]->op, {quantized});
  return quantized;
}

Value as_vector(Rewriter& r, Value parameter, DataType type) {
  return r.cast(r.reshape(r.mapped(parameter), {product(parameter.shape())}), type);
}

// Weights as int8, and their zero point for each channel of the result.
struct SignedWeights {
  op::Constant quantized;
  Ints zeros;
  Ints column_sums;  ///< Of each channel's quantised values less its zero point.
};

SignedWeights signed_weights(Rewriter& r, const Node& node, const Dequantized& weights) {
  const WeightLayout layout(node);
  Value stored = viewed_quantized(r, weights);
  const int shift = stored.dtype() == uint8 ? 128 : 0;
  if (shift != 0) stored = r.bitcast(r.binary(Opcode::bit_xor, stored, shift), int8);
  SignedWeights result{fold_constants(stored), Ints(layout.outputs, -shift), Ints(layout.outputs)};
  if (weights.zero) {
    const Ints zeros = to_vector<std::int64_t>(evaluate_constants(weights.zero));
    for (std::int64_t i = 0; i < layout.outputs; ++i) result.zeros[i] += zeros[i % zeros.size()];
  }
  const auto values = result.quantized.value.values<std::int8_t>();
  layout.each([&](std::int64_t position, std::int64_t /*input*/, std::int64_t output) {
    result.column_sums[output] += values[position] - result.zeros[output];
  });
  return result;
}

// The sum of the quantised values under each of the result's rows.
Value row_sums(Builder& b, const Op& operation, Value quantized, const Tensor& weights) {
  if (is_any<op::MatMul>(operation))
    return b.reduce(ReduceKind::sum, b.cast(quantized, int32), {1});
  Ints shape = weights.shape();
  shape[0] = 1;
  const Tensor ones = integer_tensor(int8, shape, Ints(element_count(shape), 1));
  return b.emit(operation, {quantized, b.constant(ones)});
}

Value multiply_integers(Rewriter& r, const Node& node, const Dequantized& left,
                        const Dequantized& right) {
  const SignedWeights weights = signed_weights(r, node, right);
  const auto per_channel = [&](const Ints& values) {
    return r.constant(integer_tensor(int32, {std::ssize(values)}, values));
  };
  Op operation = node.op;
  Value quantized = viewed_quantized(r, left);
  const Value zero =
      left.zero && scalar_of(left.zero) != 0 ? as_vector(r, left.zero, int32) : Value();
  if (auto* conv = std::get_if<op::Conv>(&operation); conv != nullptr && zero) {
    // The real value 0, which is the padding, is the zero point.
    if (r.capabilities().pads_with_zero_point && zero.node().is_foldable) {
      conv->pad_value = to_vector<std::int64_t>(evaluate_constants(zero))[0];
    } else {
      quantized = pad_explicitly(r, quantized, zero, conv->window);
    }
  }
  Value accumulators = r.emit(operation, {quantized, r.constant(weights.quantized)});
  if (zero) accumulators = r.sub(accumulators, r.mul(zero, per_channel(weights.column_sums)));
  if (std::ranges::any_of(weights.zeros, [](std::int64_t one) { return one != 0; })) {
    accumulators =
        r.sub(accumulators, r.mul(row_sums(r, operation, quantized, weights.quantized.value),
                                  per_channel(weights.zeros)));
  }
  return accumulators;
}

// Integer work that no 8-bit kernel takes is far faster in float32, where that is exact.
std::optional<Value> in_floats(Rewriter& r, const Node& node) {
  Values operands = r.mapped(node.inputs);
  for (Value& operand : operands) operand = r.cast(operand, float32);
  return r.cast(r.emit(node.op, operands), node.outputs[0].dtype);
}

bool is_zero(Value x) {
  return !x || (x.node().is_foldable && largest_magnitude(evaluate_constants(x)) == 0);
}

Value multiply_float8(Rewriter& r, const Node& node, const Dequantized& left,
                      const Dequantized& right) {
  const Value weights = r.bitcast(viewed_quantized(r, right), float8_e4m3fn);
  return r.emit(node.op, {r.bitcast(viewed_quantized(r, left), float8_e4m3fn),
                          r.constant(fold_constants(weights))});
}

// Whether the operands' quantised values and zero points are of a kind that the back end
// multiplies.
bool are_multiplied(const Dequantized& left, const Dequantized& right, const Capabilities& can) {
  if (!left.is_float8 && !right.is_float8)
    return is_representable(left.zero, left.quantized.dtype()) &&
           is_representable(right.zero, right.quantized.dtype());
  return can.multiplies_float8 && left.is_float8 && right.is_float8 && is_zero(left.zero) &&
         is_zero(right.zero);
}

Dim k_size_of(const Node& node) {
  const Shape& weights = node.inputs[1].shape();
  return is_any<op::Conv>(node.op) ? product({weights.begin() + 1, weights.end()})
                                   : node.inputs[0].dim(-1);
}

bool has_plain_operands(const Node& node) {
  const DataType type = compute_type(node.outputs[0].dtype);
  const Shape& weights = node.inputs[1].shape();
  return !node.is_foldable && is_static(weights) && product(weights) != 0 &&
         !is_8_bit_quantized(node.inputs[0].dtype()) && (type == float32 || type == int32);
}

// A zero point of the weights would need a second convolution.
bool has_grouped_byte_form(const Node& node, const Dequantized& weights, const Capabilities& can) {
  const auto* conv = std::get_if<op::Conv>(&node.op);
  return conv != nullptr && conv->groups > 1 && can.takes_byte_groups && has_plain_operands(node) &&
         weights.quantized.dtype() == int8 && is_zero(weights.zero) &&
         can.takes_byte_groups(*conv, node.inputs[1].shape());
}

}  // namespace

bool has_byte_form(const Node& node) {
  const auto* conv = std::get_if<op::Conv>(&node.op);
  const bool is_one_matrix = conv != nullptr
                                 ? conv->groups == 1
                                 : is_any<op::MatMul>(node.op) && node.inputs[1].rank() == 2;
  return is_one_matrix && has_plain_operands(node);
}

bool pools_bytes(const Node& pool, const Capabilities& can) {
  constexpr std::int64_t kFewestChannels = 16;
  return can.fuses_quantize || (can.folds_windows_directly && std::get<op::Pool>(pool.op).is_max &&
                                pool.output().dim(-1).lower_bound() >= kFewestChannels);
}

int channel_axis_of_weights(const Node& node) { return is_any<op::Conv>(node.op) ? 0 : 1; }

WeightLayout::WeightLayout(const Node& node)
    : inputs(node.inputs[1].dim(is_any<op::Conv>(node.op) ? -1 : 0).value()),
      outputs(node.inputs[1].dim(channel_axis_of_weights(node)).value()),
      is_conv(is_any<op::Conv>(node.op)),
      size(product(node.inputs[1].shape()).value()) {}

std::optional<Value> recover_integer_matmul(Rewriter& r, const Node& node) {
  if (!r.capabilities().multiplies_bytes) return std::nullopt;
  if (is_any<op::Pool>(node.op) && is_byte(node.inputs[0].dtype()) &&
      !pools_bytes(node, r.capabilities())) {
    return in_floats(r, node);
  }
  if (!is_any<op::MatMul, op::Conv>(node.op) || node.has_bias()) return std::nullopt;
  const auto left = match_dequantized(node.inputs[0], std::nullopt);
  const auto right = match_dequantized(node.inputs[1], channel_axis_of_weights(node));
  if (!left || !right || !are_multiplied(*left, *right, r.capabilities())) return std::nullopt;
  const DataType type = node.outputs[0].dtype;
  const auto is_constant = [](Value x) { return !x || x.node().is_foldable; };
  const auto keeps_size = [](const Node* view) { return !is_any<op::Broadcast>(view->op); };
  // 2^31 / 255^2. A larger K could overflow int32, which only an int32 matmul may wrap around.
  constexpr std::int64_t kLargestExactK = 33025;
  const bool has_kernel =
      has_byte_form(node) || has_grouped_byte_form(node, *right, r.capabilities());
  if (!has_kernel || !is_constant(right->quantized) || !is_constant(right->zero) ||
      !std::ranges::all_of(right->views, keeps_size) ||
      (type != int32 && k_size_of(node).upper_bound() > kLargestExactK)) {
    const bool is_exact = type == int32 && k_size_of(node).upper_bound() <= kLargestExactFloatK;
    return is_exact ? in_floats(r, node) : std::nullopt;
  }
  const Value accumulators =
      (left->is_float8 ? multiply_float8 : multiply_integers)(r, node, *left, *right);
  if (type == int32) return accumulators;
  Value scale = r.scalar(float32, 1);
  for (const Value& factor : {left->scale, right->scale}) {
    if (factor) scale = r.mul(scale, as_vector(r, factor, float32));
  }
  return r.cast(r.mul(r.cast(accumulators, float32), scale), type);
}

}  // namespace tinforge
