// The layers of decoders that carry a state of fixed size in place of a cache.
#include <cmath>

#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/windows.hpp"

namespace tinforge::importer {
namespace {

Items causal_conv_with_state(Call& n) {
  const bool is_channels_last = n.flag("channels_last");
  const auto channels_first = [&](Expr x) {
    return is_channels_last ? x.of_rank_at_least(3).merge_axes(2, x.rank() - 2).transpose({0, 2, 1})
                            : x.of_rank(3);
  };
  const auto as_given = [&](Expr x) {
    return is_channels_last ? x.transpose({0, 2, 1}).split_axis(
                                  2, {n[0].shape().begin() + 2, n[0].shape().end()})
                            : x;
  };
  const Expr x = channels_first(n[0]);
  const Ints kernel = kernel_of(n, n[1].of_rank(3));
  const std::int64_t dilation = n.positive("dilation", 1);
  const Dim kept = (kernel[0] - 1) * dilation;
  const Expr padded =
      n.has(3) ? concat({channels_first(n[3]).of_shape({x.dim(0), x.dim(1), kept}), x}, 2)
               : x.pad(2, kept, 0);
  const std::int64_t channels = fixed_size(n.region(), n[1].dim(0), "the number of channels");
  Expr y = with_bias(convolve(padded, n[1], {kernel, {1}, {dilation}, {0}, {x.dim(2)}}, channels),
                     n.optional(2));
  if (n.choice("activation", {"none", "silu", "swish"}) != "none") y = silu(y);
  return {as_given(y), as_given(padded.slice(2, x.dim(2), kept))};
}

// Repeats each head of [batch, token, head, depth] until there are a multiple of `heads`.
Expr at_least_heads(Expr x, const Dim& heads) {
  const Dim repeats = ceil_div(heads, x.dim(2));
  return x.unsqueeze(3)
      .broadcast_to({x.dim(0), x.dim(1), x.dim(2), repeats, x.dim(3)})
      .merge_axes(2, 2);
}

Items linear_attention(Call& n) {
  const std::string_view rule =
      n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  // Each head of the values has a state. Fewer heads of queries or keys serve several of them.
  const Dim heads = n.positive(n.integer("v_num_heads", 0) == 0 ? "kv_num_heads" : "v_num_heads");
  const Expr values = split_heads(n[2].widened(), heads);
  Expr queries = at_least_heads(split_heads(n[0].widened(), n.positive("q_num_heads")), heads);
  const Dim depth = fixed_size(n.region(), queries.dim(3), "the head size");
  queries = queries.split_axis(2, {heads, floor_div(queries.dim(2), heads)});
  const Dim key_heads =
      fixed_size(n.region(), floor_div(n[1].dim(-1), depth), "the number of heads");
  const Expr keys = at_least_heads(split_heads(n[1].widened(), key_heads), heads)
                        .of_shape({values.dim(0), values.dim(1), heads, depth});
  const Expr decay = rule.starts_with("gated") ? exp(split_heads(n[4].widened(), heads)) : Expr();
  const Expr rate = rule.ends_with("delta") ? n[5].of_rank(3).widened().unsqueeze(3) : Expr();
  const Shape shape{keys.dim(0), heads, keys.dim(3), values.dim(3)};
  const Expr initial =
      n.has(3) ? n[3].widened().of_shape(shape) : n.region().zeros(keys.dtype(), shape);
  const auto step = [&](Expr token, const Exprs& before) {
    const auto now = [&](Expr all) {
      Shape sizes = all.shape();
      sizes[1] = keys.dim(1);
      // The step is built even if it never runs.
      return all.of_shape(sizes).pad(1, 0, sizes[1] == 0 ? 1 : 0).take(1, token);
    };
    const Expr key = now(keys).unsqueeze(3);
    Expr value = now(values).unsqueeze(2);
    Expr state = decay ? before[0] * now(decay).unsqueeze(3) : before[0];
    if (rate) value = now(rate).unsqueeze(3) * (value - (state * key).sum({2}));
    state = state + key * value;
    Trip trip{{state}, {matmul(now(queries), state)}};
    if (n.wants(2)) trip.rows.push_back(state);
    return trip;
  };
  const Exprs results = repeat(n.region(), keys.dim(1), {initial}, step);
  double scale = n.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(depth.value());
  const DataType state_type = n[n.has(3) ? 3 : 0].dtype();
  Items outputs{(results[1] * scale).move_axis(0, 1).merge_axes(2, 3).cast(n[0].dtype()),
                results[0].cast(state_type)};
  if (n.wants(2)) outputs.emplace_back(results[2].move_axis(0, 1).cast(state_type));
  return outputs;
}

Items linear_attention_gate(Call& n) {
  const Expr decay = softplus(n[0] + n[1]) * n[2];
  return n.wants(1) ? Items{decay, sigmoid(n[3])} : Items{decay};
}

}  // namespace

Operators linear_attention_operators() {
  return {
      {"CausalConvWithState", 4, in_float32<causal_conv_with_state>, "activation dilation"},
      {"LinearAttention", 6, linear_attention,
       "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
      {"com.microsoft.CausalConvWithState", 4, in_float32<causal_conv_with_state>,
       "activation channels_last dilation input_channel_offset=0 input_channels=0 ndim=1 "
       "state_channels_last=-1 state_length=0 state_update_capacity=0 state_window=0"},
      {"com.microsoft.LinearAttention", 6, linear_attention,
       "chunk_size kv_num_heads q_num_heads scale state_window=0 update_rule"},
      {"com.microsoft.LinearAttentionGate", 4, in_float32<linear_attention_gate>},
  };
}

}  // namespace tinforge::importer
