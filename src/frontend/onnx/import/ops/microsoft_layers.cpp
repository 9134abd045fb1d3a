// Convolutions and matmuls that ONNX Runtime's optimisers have fused with an activation, or turned
// channels last.
#include <algorithm>
#include <array>

#include "frontend/formulas.hpp"
#include "frontend/onnx/edit/model.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

struct FusedActivation {
  std::string_view name;
  /// The operator's attributes, in the order of `activation_params`.
  std::array<std::string_view, 2> parameters;
};

constexpr auto kFusedActivations = std::to_array<FusedActivation>({
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"Relu"},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
});

// Convolutions list the activation's parameters, and matmuls name them.
Expr with_fused_activation(const Call& n, Expr x) {
  if (!n.has("activation") || n.text("activation").empty()) return x;
  const std::string_view name = n.text("activation");
  const auto* known = std::ranges::find(kFusedActivations, name, &FusedActivation::name);
  if (known == kFusedActivations.end())
    fail<UnsupportedError>("activation '{}' is not supported", name);
  const std::vector<double> listed = n.reals("activation_params");
  edit::Node activation;
  for (std::size_t i = 0; i < known->parameters.size(); ++i) {
    const std::string parameter(known->parameters[i]);
    if (i >= listed.size() && !n.has("activation_" + parameter)) continue;
    const double value = i < listed.size() ? listed[i] : n.real("activation_" + parameter, 0);
    activation.attributes.push_back({.name = parameter,
                                     .floats = {static_cast<float>(value)},
                                     .kind = edit::Attribute::Kind::floats});
  }
  return import_as(n.instead(activation, {}), name, {x})[0].tensor;
}

// An operator that has its channels first, on a first input that has them last.
Expr channels_last(const Call& n, std::string_view name, Exprs inputs) {
  inputs[0] = inputs[0].move_axis(-1, 1);
  return import_as(n, name, inputs)[0].tensor.move_axis(1, -1);
}

Items fused_conv(Call& n) {
  const Expr y = import_as(n, "Conv", {n[0], n[1], n.optional(2)})[0].tensor;
  return {with_fused_activation(n, plus(y, n.optional(3)))};
}

Items nhwc_fused_conv(Call& n) {
  const Expr y = channels_last(n, "Conv", {n[0], n[1], n.optional(2)});
  return {with_fused_activation(n, plus(y, n.optional(3)))};
}

// Whatever its schema says, its weights have their channels last too.
Items nhwc_conv(Call& n) {
  return {channels_last(n, "Conv", {n[0], n[1].move_axis(-1, 1), n.optional(2)})};
}

Items nhwc_max_pool(Call& n) { return {channels_last(n, "MaxPool", {n[0]})}; }

Items microsoft_quantized_conv(Call& n) {
  Exprs inputs(9);
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = i < 8 ? n[i] : n.optional(i);
  if (!n.flag("channels_last")) return import_as(n, "QLinearConv", inputs);
  return {channels_last(n, "QLinearConv", inputs)};
}

Items fused_gemm(Call& n) {
  return {with_fused_activation(n, import_as(n, "Gemm", {n[0], n[1], n.optional(2)})[0].tensor)};
}

Items gemm_fast_gelu(Call& n) {
  return {plus(general_matmul(n[0], n[1]), n.optional(2)).apply(Opcode::gelu_tanh)};
}

Items transpose_matmul(Call& n) { return import_as(n, "com.microsoft.FusedMatMul", n.tensors()); }

}  // namespace

Operators microsoft_layer_operators() {
  constexpr std::string_view kFused =
      "activation activation_params auto_pad dilations group kernel_shape pads strides";
  return {
      {"com.microsoft.FusedConv", 4, fused_conv, kFused},
      {"com.microsoft.FusedGemm", 3, fused_gemm,
       "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
      {"com.microsoft.GemmFastGelu", 3, gemm_fast_gelu},
      {"com.microsoft.NhwcConv", 3, nhwc_conv,
       "auto_pad dilations group kernel_shape pads strides"},
      {"com.microsoft.NhwcFusedConv", 4, nhwc_fused_conv, kFused},
      {"com.microsoft.NhwcMaxPool", 1, nhwc_max_pool,
       "auto_pad ceil_mode dilations kernel_shape pads strides"},
      {"com.microsoft.QLinearConv", 9, microsoft_quantized_conv,
       "auto_pad channels_last dilations group kernel_shape pads strides"},
      {"com.microsoft.TransposeMatMul", 2, transpose_matmul, "alpha transA transB"},
  };
}

}  // namespace tinforge::importer
