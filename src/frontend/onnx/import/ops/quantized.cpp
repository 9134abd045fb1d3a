#include "frontend/formulas.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/windows.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

// A vector of scales or zero points applies along `axis`. Those of other ranks broadcast.
Expr parameter(Expr values, Expr x, int axis) {
  if (!values) return values;
  if (values.count() == 1) return values.scalar();
  return values.rank() == 1 ? values.along(axis, x.rank()) : values;
}

// Exact: integers in int32, and float8 in float32.
Expr centered(Expr x, Expr zero, int axis) {
  const DataType type = is_narrow_float(x.dtype()) ? float32 : int32;
  x = convert(x, type);
  return zero ? x - convert(parameter(zero, x, axis), type) : x;
}

Expr integer_product(Expr a, Expr a_zero, Expr b, Expr b_zero) {
  return general_matmul(centered(a, a_zero, -2), centered(b, b_zero, -1));
}

Expr integer_convolution(const Call& n, Expr x, Expr x_zero, Expr weights, Expr weights_zero) {
  return convolve(n, centered(x, x_zero, 1), centered(weights, weights_zero, 0));
}

Items matmul_integer(Call& n) {
  return {integer_product(n[0], n.optional(2), n[1], n.optional(3))};
}

Items conv_integer(Call& n) {
  return {integer_convolution(n, n[0], n.optional(2), n[1], n.optional(3))};
}

// For the operators whose inputs 1, 4 and 6 are the operands' and the result's scales.
Expr requantized(const Call& n, Expr sums, int left_axis, int right_axis) {
  const auto scale = [&](int input, int axis) { return parameter(n[input], sums, axis).widened(); };
  const Expr factor = scale(1, left_axis) * scale(4, right_axis) / scale(6, left_axis);
  return quantized(sums.cast(float32) * factor, parameter(n[7], sums, left_axis), n[7].dtype());
}

Items quantized_matmul(Call& n) {
  return {requantized(n, integer_product(n[0], n[2], n[3], n[5]), -2, -1)};
}

Items quantized_conv(Call& n) {
  return {requantized(n, with_bias(integer_convolution(n, n[0], n[2], n[3], n[5]), n.optional(8)),
                      1, 1)};
}

Items matmul_integer_to_float(Call& n) {
  const Expr sums = integer_product(n[0], n.optional(4), n[1], n.optional(5));
  const Expr y = sums.cast(float32) * (parameter(n[2], sums, -2).widened() * n[3].widened());
  return {(n.has(6) ? y + n[6].widened() : y).cast(n[2].dtype())};
}

Items dynamic_quantize_matmul(Call& n) {
  const Quantization a = quantized_by_range(n[0]);
  const Expr y =
      integer_product(a.values, a.zero, n[1], n.optional(3)).cast(float32) * (a.scale * n[2]);
  return {n.has(4) ? y + n[4] : y};
}

}  // namespace

Operators quantized_operators() {
  constexpr std::string_view kWindow = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"ConvInteger", 4, conv_integer, kWindow},
      {"MatMulInteger", 4, matmul_integer},
      {"QLinearConv", 9, quantized_conv, kWindow},
      {"QLinearMatMul", 8, quantized_matmul},
      {"com.microsoft.DynamicQuantizeMatMul", 5, dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", 7, matmul_integer_to_float},
  };
}

}  // namespace tinforge::importer
