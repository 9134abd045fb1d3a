// Mixtures of experts: their routers, activations and quantised weights.
#include <algorithm>
#include <functional>

#include "frontend/formulas.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/expert_dispatch.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/quantized_weights.hpp"

namespace tinforge::importer {
namespace {

Items grouped_matmul(Call& n) {
  const Expr weights = n.flag("transB") ? n[1].transpose({0, 2, 1}) : n[1].of_rank(3);
  const Expr x = n[0].of_rank(2);
  const Expr chosen = from_front(n[2].of_shape({x.dim(0), n[2].dim(1)})).checked(weights.dim(0));
  return {dispatch(x, chosen, weights.dim(0), weights.dim(2), [&](std::int64_t group, Expr rows) {
    const Expr y = matmul(rows, weights.at(0, group));
    return n.has(3) ? y + n[3].at(0, group) : y;
  })};
}

struct Routing {
  Expr chosen;
  Expr weights;
};

// Phi-3.5's router. Each of two choices is weighed only against the scores that are near it.
Expr sparse_mixer_weights(Expr scores, Expr chosen) {
  constexpr double kNear = 0.02;
  const Expr best = take_along(scores, 1, chosen).unsqueeze(2);
  const Expr all = scores.unsqueeze(1);
  Region& region = scores.region();
  const Expr is_taken =
      equal(region.positions(scores.dim(1), 2, 3), chosen.slice(1, 0, 1).unsqueeze(2)) &
      (region.positions(2, 1, 3) > 0);
  const Expr is_far = (best - all) / maximum(abs(all), best) > kNear;
  return 1 / select(is_taken | is_far, 0, exp(all - best)).sum({2}).squeeze(2);
}

// `mixing`, if it is there, holds the weights, and the scores only choose.
Routing route(const Call& n, Expr scores, Expr mixing, bool normalizes) {
  const std::int64_t k = n.positive("k", 1);
  n.region().require(k, Relation::at_most, scores.dim(1), "k cannot exceed the number of experts");
  const Expr chosen = emit(op::TopK{k, true}, {scores});
  if (n.flag("use_sparse_mixer")) {
    if (k != 2 || mixing)
      fail<UnsupportedError>("use_sparse_mixer needs k=2, and no router_weights");
    return {chosen, sparse_mixer_weights(scores, chosen)};
  }
  const Expr weights = take_along(
      mixing ? mixing.of_shape(scores.shape()).widened() : emit(op::Softmax{1}, {scores}), 1,
      chosen);
  if (!normalizes) return {chosen, weights};
  const Expr sum = weights.sum({1});
  return {chosen, select(equal(sum, 0), 0, weights / sum)};
}

// `linear` is the result of the third projection, if there is one.
Expr expert_activation(const Call& n, Expr gate, Expr linear) {
  const std::string_view kind =
      n.choice("activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
  if (kind.ends_with("glu") && !linear) {
    // Files from before `swiglu_fusion` interleave the two.
    const Dim half = floor_div(gate.dim(1), 2);
    const bool is_interleaved = n.integer("swiglu_fusion", 0) != 2;
    const Expr both =
        is_interleaved ? gate.split_axis(1, {half, 2}) : gate.split_axis(1, {2, half});
    gate = both.at(is_interleaved ? 2 : 1, 0);
    linear = both.at(is_interleaved ? 2 : 1, 1);
  }
  if (kind == "swiglu") {
    const double limit = n.real("swiglu_limit", kInfinity);
    const double alpha = n.real("activation_alpha", 1);
    gate = n.flag("swiglu_limit_after_activation") ? minimum(silu(gate, alpha), limit)
                                                   : silu(minimum(gate, limit), alpha);
    return gate * (clamp(linear, -limit, limit) + n.real("activation_beta", 0));
  }
  if (kind.starts_with("relu")) gate = maximum(gate, 0);
  if (kind == "relu2") gate = gate * gate;
  if (kind.starts_with("ge")) gate = gate.apply(Opcode::gelu_tanh);
  if (kind == "silu") gate = silu(gate);
  return linear ? gate * linear : gate;
}

/// The matrix [depth, outputs] of one of an expert's projections, from 0 to 2.
using ExpertWeights = std::function<Expr(int projection, std::int64_t expert, const Dim& depth)>;

// Each projection has `stride` inputs, from its weights to its bias.
Items mixture(const Call& n, int stride, bool normalizes, const ExpertWeights& weights) {
  const Dim width = fixed_size(n.region(), n[0].dim(-1), "the hidden size");
  const Expr x = n[0].reshape({n[0].count(0, n[0].rank() - 1), width});
  const Dim& experts = n[2].of_rank(3).dim(0);
  const Routing routing =
      route(n, n[1].of_shape({x.dim(0), experts}).widened(), n.optional(14), normalizes);
  const auto project = [&](int projection, std::int64_t expert, Expr rows) {
    const int bias = 1 + stride * (projection + 1);
    const Expr y = matmul(rows, weights(projection, expert, rows.dim(1)));
    return n.has(bias) ? y + n[bias].at(0, expert) : y;
  };
  const Expr results =
      dispatch(x, routing.chosen, experts, width, [&](std::int64_t expert, Expr rows) {
        const Expr linear = n.has(2 + 2 * stride) ? project(2, expert, rows).widened() : Expr();
        const Expr inner = expert_activation(n, project(0, expert, rows).widened(), linear);
        return project(1, expert, inner.cast(x.dtype()));
      });
  return {(results.widened() * routing.weights.unsqueeze(2))
              .sum({1})
              .cast(x.dtype())
              .reshape(n[0].shape())};
}

// The data has a row for each output, also in older files, whose shapes say the opposite.
Items mixture_of_experts(Call& n) {
  return mixture(
      n, 2, n.flag("normalize_routing_weights"),
      [&](int projection, std::int64_t expert, const Dim& depth) {
        const Expr matrix = n[2 + 2 * projection].at(0, expert);
        return matrix.reshape({floor_div(matrix.count(), depth), depth}).transpose({1, 0});
      });
}

std::int64_t expert_bits(const Call& n, int projection) {
  return checked_bits(n.integer(fmt::format("fc{}_expert_weight_bits", projection + 1),
                                n.integer("expert_weight_bits", 4)));
}

// By default the order is that of the provider which the file is for. Only the shapes tell: a
// GPU's weights are [expert, depth, packed outputs], and it has no kernel for float32.
WeightOrder expert_weight_order(const Call& n) {
  const std::int64_t stated = n.integer("weights_prepacked", -1);
  if (stated != -1) return stated == 0 ? WeightOrder::rows : WeightOrder::sm80;
  const Dim& hidden = n[0].dim(-1);
  if (n[0].dtype() == DataType::float32 || n[2].of_rank(3).dim(1) != hidden)
    return WeightOrder::rows;
  if (n[5].of_rank(3).dim(1) != hidden) return WeightOrder::sm80;
  if (n[2].dim(2) * (8 / expert_bits(n, 0)) != hidden) return WeightOrder::sm80;
  if (n[5].dim(2) * (8 / expert_bits(n, 1)) != hidden) return WeightOrder::rows;
  fail<UnsupportedError>(
      "the shapes do not show whether the weights are prepacked for a GPU: set weights_prepacked "
      "to 0 or 1");
}

Items quantized_mixture_of_experts(Call& n) {
  fixed_size(n.region(), n[0].dim(-1) + n[2].count() + n[5].count(), "the hidden size");
  const WeightOrder order = expert_weight_order(n);
  // A file in float32 is for ONNX Runtime's CPU provider, whose softmax is over the chosen experts.
  const bool normalizes =
      n.flag("normalize_routing_weights") || (n[0].dtype() == DataType::float32 && !n.has(14));
  return mixture(n, 3, normalizes, [&](int projection, std::int64_t expert, const Dim& depth) {
    const std::int64_t bits = expert_bits(n, projection);
    const Expr bytes = n[2 + 3 * projection].at(0, expert);
    const Dim outputs = floor_div(bytes.count() * (8 / bits), depth);
    const Expr all_scales = n[3 + 3 * projection].at(0, expert).cast(n[0].dtype());
    const Expr scales = all_scales.reshape({outputs, floor_div(all_scales.count(), outputs), 1});
    Expr zeros = n.region().number(scales.dtype(), 1 << (bits - 1));
    if (n.has(11 + projection)) {
      zeros = unpack_fields(n[11 + projection].at(0, expert), bits);
      zeros =
          zeros.slice(-1, 0, zeros.rank() == 1 ? outputs : scales.dim(1)).reshape(scales.shape());
    }
    return dequantize_weights(unpack_weights(bytes, outputs, bits, order), zeros, scales);
  });
}

}  // namespace

Operators expert_operators() {
  return {
      {"GroupedMatMul", 4, grouped_matmul, "transB"},
      {"com.microsoft.MoE", 8, mixture_of_experts,
       "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
       "swiglu_limit swiglu_limit_after_activation use_sparse_mixer"},
      {"com.microsoft.QMoE", 15, quantized_mixture_of_experts,
       "accuracy_level activation_alpha activation_beta activation_type block_size "
       "expert_weight_bits "
       "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k "
       "normalize_routing_weights quant_type=int swiglu_fusion swiglu_limit "
       "swiglu_limit_after_activation "
       "use_sparse_mixer weights_prepacked",
       "2, 4 or 8 bits. Unless `weights_prepacked` says, 16-bit experts of shape [depth, packed "
       "outputs] are read as prepacked for a GPU. In float32, routing by `router_probs` is always "
       "normalised, as in ONNX Runtime."},
  };
}

}  // namespace tinforge::importer
