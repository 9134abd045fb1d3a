// The fused norms and activations that ONNX Runtime's optimisers write.
#include <algorithm>

#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

template <Opcode Code>
Items biased(Call& n) {
  return {plus(n[0], n.optional(1)).apply(Code)};
}

Items quick_gelu(Call& n) { return {silu(n[0], n.real("alpha", 1.702))}; }

Items bias_split_gelu(Call& n) {
  const Expr halves = (n[0] + n[1]).split_axis(-1, {2, floor_div(n[0].dim(-1), 2)});
  return {halves.at(-2, 0) * halves.at(-2, 1).apply(Opcode::gelu)};
}

Items bias_add(Call& n) { return {n[0] + n[1] + n[2]}; }

template <bool Centered>
Items skip_layer_normalization(Call& n) {
  // Unless the sum is an output, it need not fit the inputs' type.
  const auto term = [&](int input) {
    return n.has(input) && !n.wants(3) ? n[input].widened() : n.optional(input);
  };
  const Expr sum = plus(term(0), term(Centered ? 4 : 3)) + term(1);
  const double epsilon = n.real("epsilon", 1e-12);
  const Expr y = layer_norm(sum, -1, epsilon, Centered, n[2], Centered ? n.optional(3) : Expr());
  if (!n.wants(1) && !n.wants(2)) return {y, {}, {}, sum};
  const Expr mean = sum.widened().mean({-1}) * (Centered ? 1 : 0);
  const Expr deviation = sum.widened() - mean;
  return {y, mean, ((deviation * deviation).mean({-1}) + epsilon).apply(Opcode::rsqrt), sum};
}

Expr group_norm(const Call& n, Expr x) {
  const bool is_channels_last = n.flag("channels_last", true);
  if (is_channels_last) x = x.move_axis(-1, 1);
  const Dim groups = n.positive("groups");
  const Expr grouped = x.split_axis(1, {groups, floor_div(x.dim(1), groups)});
  const op::Normalize normalize{axes_between(2, grouped.rank()), n.real("epsilon", 1e-5), true};
  Expr y = emit(normalize, {grouped}).reshape(x.shape()) * n[1].along(1, x.rank()) +
           n[2].along(1, x.rank());
  const std::int64_t activation = n.integer("activation");
  if (activation != 0 && activation != 1) fail<UnsupportedError>("activation must be 0 or 1");
  if (activation == 1) y = silu(y);
  return is_channels_last ? y.move_axis(1, -1) : y;
}

Items plain_group_norm(Call& n) { return {group_norm(n, n[0])}; }

Items skip_group_norm(Call& n) {
  const bool is_channels_last = n.flag("channels_last", true);
  Expr skip = n[3];
  while (skip.rank() < n[0].rank()) skip = skip.unsqueeze(is_channels_last ? 1 : -1);
  Expr sum = n[0] + skip;
  if (n.has(4)) sum = sum + n[4].along(is_channels_last ? -1 : 1, sum.rank());
  return {group_norm(n, sum), sum};
}

Items gated_rms_norm(Call& n) {
  const Dim width = n[1].count();
  const Expr rows = n[0].split_axis(-1, {floor_div(n[0].dim(-1), width), width});
  const Expr y = layer_norm(rows, -1, n.real("epsilon", 1e-5), false, n[1], {}).merge_axes(-2, 2);
  const bool is_sigmoid = n.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return {y * (is_sigmoid ? sigmoid(n[2]) : silu(n[2]))};
}

Items gated_add(Call& n) {
  return {n[0] + n[1] * (n.has(3) ? sigmoid(general_matmul(n[2], n[3])) : n[2])};
}

Items clamped_swiglu(Call& n) {
  const Dim half = floor_div(n[0].dim(-1), 2);
  const Exprs parts = n.has(1) ? n.tensors() : split_by(n[0], -1, {half, half});
  const double limit = n.real("limit", 0);
  const Expr gate = limit > 0 ? minimum(parts[0], limit) : parts[0];
  const Expr linear = limit > 0 ? clamp(parts[1], -limit, limit) : parts[1];
  return {silu(gate, n.real("activation_alpha", 1)) * (linear + n.real("activation_beta", 0))};
}

// The bias is rows, which repeat either each in turn or all together.
Items bias_softmax(Call& n) {
  const Expr x = n[0];
  const int axis = n.axis(1, x.rank());
  const Dim width = x.count(axis, x.rank());
  const Dim rows = n[1].count(0, std::max(n[1].rank() - (x.rank() - axis), 0));
  const Dim repeats = floor_div(x.count(0, axis), rows);
  const bool is_inner = n.integer("is_inner_broadcast") != 0;
  const Expr sum = x.reshape({is_inner ? rows : repeats, is_inner ? repeats : rows, width}) +
                   n[1].reshape({rows, width}).unsqueeze(is_inner ? 1 : 0);
  return {emit(op::Softmax{2}, {sum}).reshape(x.shape())};
}

// Copies between a GPU and the host, which a model that was optimised for one holds.
Items copy_memory(Call& n) { return {n[0]}; }

Items embed_layer_normalization(Call& n) {
  const auto look_up = [](Expr table, Expr ids) {
    return table.take(0, from_front(ids).checked(table.dim(0))).widened();
  };
  const Expr ids = n[0].of_rank(2);
  Expr sum = look_up(n[2], ids) +
             (n.has(8) ? look_up(n[3], n[8]) : n[3].slice(0, 0, ids.dim(1)).widened());
  if (n.has(1)) sum = sum + look_up(n[4], n[1]);
  const Expr lengths = n.has(7) ? equal(n[7], 1).cast(DataType::int32).sum({1}).squeeze(1)
                                : n.region().zeros(DataType::int32, {ids.dim(0)});
  return {layer_norm(sum, -1, n.real("epsilon", 1e-12), true, n[5], n[6]), lengths,
          sum.cast(n[2].dtype())};
}

}  // namespace

Operators microsoft_operators() {
  constexpr std::string_view kGroups = "activation channels_last epsilon groups";
  return {
      {"MemcpyFromHost", 1, copy_memory},
      {"MemcpyToHost", 1, copy_memory},
      {"com.microsoft.BiasAdd", 3, in_float32<bias_add>},
      {"com.microsoft.BiasGelu", 2, biased<Opcode::gelu>},
      {"com.microsoft.BiasSoftmax", 2, in_float32<bias_softmax>, "axis is_inner_broadcast"},
      {"com.microsoft.BiasSplitGelu", 2, in_float32<bias_split_gelu>},
      {"com.microsoft.EmbedLayerNormalization", 9, embed_layer_normalization,
       "epsilon mask_index_type"},
      {"com.microsoft.FastGelu", 2, biased<Opcode::gelu_tanh>},
      {"com.microsoft.GatedAdd", 4, gated_add},
      {"com.microsoft.GatedRMSNorm", 3, in_float32<gated_rms_norm>, "activation epsilon"},
      {"com.microsoft.Gelu", 1, biased<Opcode::gelu>},
      {"com.microsoft.GroupNorm", 3, in_float32<plain_group_norm>, kGroups},
      {"com.microsoft.QuickGelu", 1, in_float32<quick_gelu>, "alpha"},
      {"com.microsoft.SkipGroupNorm", 5, in_float32<skip_group_norm>, kGroups},
      {"com.microsoft.SkipLayerNormalization", 5, skip_layer_normalization<true>, "epsilon"},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 4, skip_layer_normalization<false>,
       "epsilon"},
      {"com.microsoft.SwiGLU", 2, in_float32<clamped_swiglu>,
       "activation_alpha activation_beta limit round_activation"},
  };
}

}  // namespace tinforge::importer
