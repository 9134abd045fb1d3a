#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Items relu(Call& n) { return {maximum(n[0], 0)}; }

Items logistic(Call& n) { return {sigmoid(n[0])}; }

Items hyperbolic_tangent(Call& n) { return {tanh(n[0])}; }

Items clip(Call& n) {
  Expr x = n[0];
  if (n.has(1)) x = maximum(x, n[1].scalar());
  if (n.has("min")) x = maximum(x, n.real("min", 0));
  if (n.has(2)) x = minimum(x, n[2].scalar());
  if (n.has("max")) x = minimum(x, n.real("max", 0));
  return {x};
}

Items gelu(Call& n) {
  const bool is_exact = n.choice("approximate", {"none", "tanh"}) == "none";
  return {n[0].apply(is_exact ? Opcode::gelu : Opcode::gelu_tanh)};
}

Items leaky(Call& n) { return {leaky_relu(n[0], n.real("alpha", 0.01))}; }

Items prelu(Call& n) {
  const bool is_per_channel = n.opset() < 7 && n[1].rank() == 1 && n[0].rank() > 1;
  return {leaky_relu(n[0], is_per_channel ? n[1].along(1, n[0].rank()) : n[1])};
}

Items thresholded_relu(Call& n) { return {select(n[0] > n.real("alpha", 1), n[0], 0)}; }

Items exponential_linear(Call& n) { return {elu(n[0], n.real("alpha", 1))}; }

Items selu(Call& n) {
  return {elu(n[0], n.real("alpha", 1.6732632423543772)) * n.real("gamma", 1.0507009873554805)};
}

Items celu(Call& n) {
  const double alpha = n.real("alpha", 1);
  return {select(n[0] < 0, exp_minus_one(n[0] / alpha) * alpha, n[0])};
}

Items hard_logistic(Call& n) {
  return {hard_sigmoid(n[0], n.real("alpha", 0.2), n.real("beta", 0.5))};
}

Items hard_swish(Call& n) { return {n[0] * hard_sigmoid(n[0], 1.0 / 6, 0.5)}; }

Items swish(Call& n) { return {silu(n[0], n.real("alpha", 1))}; }

// These do not broadcast.
template <ImportFunction Activation>
Items gated(Call& n) {
  return {Activation(n)[0].tensor * n[1].of_shape(n[0].shape())};
}

Items soft_plus(Call& n) { return {softplus(n[0])}; }

Items soft_sign(Call& n) { return {n[0] / (abs(n[0]) + 1)}; }

Items mish(Call& n) { return {n[0] * tanh(softplus(n[0]))}; }

Items shrink(Call& n) {
  const Expr x = is_integer(n[0].dtype()) ? n[0].cast(DataType::float64) : n[0];
  const double bias = n.real("bias", 0);
  const double limit = n.real("lambd", 0.5);
  return {select(x < -limit, x + bias, select(x > limit, x - bias, 0)).cast(n[0].dtype())};
}

Expr softmax(Expr x, int axis) { return emit(op::Softmax{axis}, {x}); }

Expr hardmax(Expr x, int axis) {
  const Expr positions = x.region().positions(x.dim(axis), axis, x.rank());
  return equal(positions, extreme_position(x, ReduceKind::max, axis)).cast(x.dtype());
}

// Before opset 13, these work on all axes from the given one on.
template <Expr (*Function)(Expr, int)>
Items over_axis(Call& n) {
  const Expr x = n[0];
  if (n.opset() >= 13) return {Function(x, n.axis(-1, x.rank()))};
  const int axis = n.axis(x.rank() == 1 ? 0 : 1, x.rank());
  return {Function(x.merge_axes(axis, x.rank() - axis), axis).reshape(x.shape())};
}

}  // namespace

Operators activation_operators() {
  return {
      {"Celu", 1, in_float32<celu>, "alpha"},
      {"Clip", 3, clip, "max min"},
      {"Elu", 1, in_float32<exponential_linear>, "alpha"},
      {"GeGLU", 2, in_float32<gated<gelu>>, "approximate"},
      {"Gelu", 1, gelu, "approximate"},
      {"HardSigmoid", 1, in_float32<hard_logistic>, "alpha beta"},
      {"HardSwish", 1, in_float32<hard_swish>},
      {"Hardmax", 1, over_axis<hardmax>, "axis"},
      {"LeakyRelu", 1, in_float32<leaky>, "alpha"},
      {"LogSoftmax", 1, in_float32<over_axis<log_softmax>>, "axis"},
      {"Mish", 1, in_float32<mish>},
      {"PRelu", 2, prelu},
      {"Relu", 1, relu},
      {"Selu", 1, in_float32<selu>, "alpha gamma"},
      {"Shrink", 1, in_float32<shrink>, "bias lambd"},
      {"Sigmoid", 1, logistic},
      {"Softmax", 1, over_axis<softmax>, "axis"},
      {"Softplus", 1, in_float32<soft_plus>},
      {"Softsign", 1, in_float32<soft_sign>},
      {"SwiGLU", 2, in_float32<gated<swish>>, "alpha"},
      {"Swish", 1, in_float32<swish>, "alpha"},
      {"Tanh", 1, hyperbolic_tangent},
      {"ThresholdedRelu", 1, in_float32<thresholded_relu>, "alpha"},
  };
}

}  // namespace tinforge::importer
