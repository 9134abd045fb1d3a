// The operators that ONNX Runtime's quantiser writes: a standard one between a dequantisation and a
// quantisation.
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

// An input, which its scale and its zero point follow.
Expr dequantized_input(const Call& n, int input) {
  return dequantize_linear(n[input], {n[input + 1], n.optional(input + 2)}, DataType::float32);
}

Expr quantized_result(const Call& n, Expr y, int scale, DataType type) {
  return quantize_linear(y, {n[scale], n.optional(scale + 1)}, type, DataType::float32);
}

Expr call_standard(const Call& n, std::string_view name, const Exprs& inputs) {
  return import_as(n, name, inputs).at(0).tensor;
}

Items quantized_unary(Call& n, std::string_view name) {
  const bool is_channels_last = n.flag("channels_last");
  const Expr x = dequantized_input(n, 0);
  const Expr y = call_standard(n, name, {is_channels_last ? x.move_axis(-1, 1) : x});
  return {quantized_result(n, is_channels_last ? y.move_axis(1, -1) : y, 3, n[0].dtype())};
}

Items binary(Call& n, std::string_view name) {
  const Expr y = call_standard(n, name, {dequantized_input(n, 0), dequantized_input(n, 3)});
  return {quantized_result(n, y, 6, n[0].dtype())};
}

Items quantized_softmax(Call& n) {
  const Expr x = dequantized_input(n, 0);
  const int axis = n.axis(-1, x.rank());
  const Expr rows = n.integer("opset") < 13 ? x.merge_axes(axis, x.rank() - axis) : x;
  const Expr y = emit(op::Softmax{axis}, {rows}).reshape(x.shape());
  return {quantized_result(n, y, 3, n[0].dtype())};
}

Items quantized_concatenate(Call& n) {
  Exprs parts;
  for (int input = 2; input < n.input_count(); input += 3)
    parts.push_back(dequantized_input(n, input));
  return {quantized_result(n, call_standard(n, "Concat", parts), 0, n[1].dtype())};
}

Items quantized_where(Call& n) {
  const Expr y = select(n[0], dequantized_input(n, 1), dequantized_input(n, 4));
  return {quantized_result(n, y, 7, n[1].dtype())};
}

Items quantized_gemm(Call& n) {
  const auto operand = [&](int input, std::string_view flag) {
    const Expr quantized = n.flag(flag) ? n[input].transpose({1, 0}) : n[input].of_rank(2);
    return dequantize_linear(quantized, {n[input + 1], n.optional(input + 2)}, DataType::float32);
  };
  Expr y = matmul(operand(0, "transA"), operand(3, "transB"));
  if (n.has(6)) y = (y + n[6].cast(DataType::float32) * (n[1].flat() * n[4].flat())).of_rank(2);
  y = y * n.real("alpha", 1);
  return {n.has(7) ? quantized_result(n, y, 7, n[8].dtype()) : y};
}

// ONNX Runtime also rounds the input and the state at each step. Here they stay floats.
Items dynamic_lstm(Call& n) {
  const auto weights = [&](int input, int scale) {
    const Expr quantized = n[input].of_rank(3);
    const auto by_column = [&](Expr x) {
      return x.cast(DataType::float32)
          .reshape({quantized.dim(0), 1, x.rank() == 2 ? quantized.dim(2) : 1});
    };
    return ((quantized.cast(DataType::float32) - by_column(n[scale + 1])) * by_column(n[scale]))
        .transpose({0, 2, 1});
  };
  Exprs inputs{n[0], weights(1, 8), weights(2, 10)};
  for (int i = 3; i < 8; ++i) inputs.push_back(n.optional(i));
  return import_as(n, "LSTM", inputs);
}

Items quantized_attention(Call& n) {
  const DataType type = n[2].dtype();
  return import_as(
      n, "com.microsoft.Attention",
      {dequantize_linear(n[0], {n[3], n.optional(6)}, type),
       dequantize_linear(n[1], {n[4], n.optional(7)}, type), n[2], n.optional(5), n.optional(8)});
}

Items quantized_embed_layer_normalization(Call& n) {
  Exprs inputs{n[0], n.optional(1)};
  for (int i = 2; i < 7; ++i) {
    inputs.push_back(
        n.has(i) ? dequantize_linear(n[i], {n[i + 6], n.optional(i + 11)}, DataType::float32)
                 : Expr());
  }
  inputs.push_back(n.optional(7));
  return import_as(n, "com.microsoft.EmbedLayerNormalization", inputs);
}

}  // namespace

Operators microsoft_quantized_operators() {
  return {
      {"com.microsoft.DynamicQuantizeLSTM", 12, dynamic_lstm,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget",
       "Only the weights are quantised."},
      {"com.microsoft.QAttention", 9, quantized_attention,
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional",
       "As Attention."},
      {"com.microsoft.QEmbedLayerNormalization", 18, quantized_embed_layer_normalization,
       "epsilon"},
      {"com.microsoft.QGemm", 9, quantized_gemm, "alpha transA transB"},
      {"com.microsoft.QLinearAdd", 8, [](Call& n) { return binary(n, "Add"); }},
      {"com.microsoft.QLinearAveragePool", 5,
       [](Call& n) { return quantized_unary(n, "AveragePool"); },
       "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
      {"com.microsoft.QLinearConcat", kVariadic, quantized_concatenate, "axis"},
      {"com.microsoft.QLinearGlobalAveragePool", 5,
       [](Call& n) { return quantized_unary(n, "GlobalAveragePool"); }, "channels_last"},
      {"com.microsoft.QLinearLeakyRelu", 5, [](Call& n) { return quantized_unary(n, "LeakyRelu"); },
       "alpha"},
      {"com.microsoft.QLinearMul", 8, [](Call& n) { return binary(n, "Mul"); }},
      {"com.microsoft.QLinearReduceMean", 5,
       [](Call& n) { return quantized_unary(n, "ReduceMean"); }, "axes keepdims"},
      {"com.microsoft.QLinearSigmoid", 5, [](Call& n) { return quantized_unary(n, "Sigmoid"); }},
      {"com.microsoft.QLinearSoftmax", 5, quantized_softmax, "axis opset"},
      {"com.microsoft.QLinearWhere", 9, quantized_where},
  };
}

}  // namespace tinforge::importer
