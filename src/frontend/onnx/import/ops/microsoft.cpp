// The fused norms and activations that ONNX Runtime's optimisers write.
#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Expr plus(Expr x, Expr bias) { return bias ? x + bias : x; }

template <Opcode Code>
Items biased(Call& n) {
  return {plus(n[0], n.optional(1)).apply(Code)};
}

Items quick_gelu(Call& n) {
  const double alpha = n.real("alpha", 1.702);
  return {n[0] * sigmoid(alpha == 1 ? n[0] : n[0] * alpha)};
}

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
  return {
      {"com.microsoft.BiasAdd", 3, in_float32<bias_add>},
      {"com.microsoft.BiasGelu", 2, biased<Opcode::gelu>},
      {"com.microsoft.BiasSplitGelu", 2, in_float32<bias_split_gelu>},
      {"com.microsoft.EmbedLayerNormalization", 9, embed_layer_normalization,
       "epsilon mask_index_type"},
      {"com.microsoft.FastGelu", 2, biased<Opcode::gelu_tanh>},
      {"com.microsoft.Gelu", 1, biased<Opcode::gelu>},
      {"com.microsoft.QuickGelu", 1, in_float32<quick_gelu>, "alpha"},
      {"com.microsoft.SkipLayerNormalization", 5, skip_layer_normalization<true>, "epsilon"},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 4, skip_layer_normalization<false>,
       "epsilon"},
  };
}

}  // namespace tinforge::importer
