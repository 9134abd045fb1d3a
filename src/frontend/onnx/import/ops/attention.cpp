#include "frontend/formulas.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Expr heads_of(const Call& n, int input, std::string_view attribute) {
  return n[input].rank() == 3 ? split_heads(n[input], n.positive(attribute)) : swap_heads(n[input]);
}

Expr in_layout_of(Expr original, Expr x) {
  return original.rank() == 3 ? x.merge_axes(2, 2) : swap_heads(x);
}

// From opset 24 on, a short mask hides the keys that it does not reach. Before, it broadcasts.
void add_user_mask(const Call& n, Attend& attend) {
  const bool is_boolean = n[3].dtype() == DataType::boolean;
  Expr mask = is_boolean ? n[3] : n[3].cast(attend.queries.dtype());
  if (n.opset() >= 24 && mask.rank() > 0) {
    const Dim missing = attend.keys.dim(1) - mask.dim(-1);
    n.region().require(0, Relation::at_most, missing, "the mask is longer than the keys");
    mask = mask.pad(-1, 0, missing, is_boolean ? 0 : -kInfinity);
  } else {
    mask = mask.with_rank(4);
    Shape shape = mask.shape();
    shape.back() = attend.keys.dim(1);
    mask = mask.broadcast_to(shape);
  }
  if (is_boolean) attend.hide_unless(mask);
  if (!is_boolean) attend.add(mask);
}

Items attention(Call& n) {
  const auto with_past = [&](int input, int past) {
    const Expr x = swap_heads(heads_of(n, input, "kv_num_heads"));
    return n.has(past) ? concat({n[past], x}, 2) : x;
  };
  const Expr keys = with_past(1, 4);
  const Expr values = with_past(2, 5);
  const auto in_precision = [&](Expr x) {
    return n.asks_for_float64("softmax_precision") ? x.cast(DataType::float64) : x;
  };
  const std::int64_t left = n.integer("left_window_size", -1);
  const std::int64_t right = n.integer("right_window_size", -1);
  if (left < -1 || right < -1) fail<ModelError>("a window's size cannot be below -1");
  Attend attend{.queries = in_precision(heads_of(n, 0, "q_num_heads")),
                .keys = in_precision(swap_heads(keys)),
                .values = in_precision(swap_heads(values)),
                .scale = n.real("scale", 0),
                .softcap = n.real("softcap", 0),
                .zeroes_hidden_rows = n.has(3) || n.has(6) || left >= 0};
  if (n.has("scale") && attend.scale == 0) attend.queries = attend.queries * 0;
  if (n.has(3)) add_user_mask(n, attend);
  if (n.has(6)) attend.lengths = checked_lengths(n[6].of_shape({keys.dim(0)}), keys.dim(2));
  // The queries follow the past, or are the last valid tokens of an external cache.
  const Expr past = n.has(6) && !n.has(4) ? attend.lengths.along(0, 4) - attend.queries.dim(1)
                                          : n.region().size(n.has(4) ? n[4].dim(2) : 0);
  const Expr position = attend.query_positions() + past;
  if (n.flag("is_causal")) attend.hide_unless(attend.key_positions() <= position);
  if (left >= 0) attend.hide_unless(position - attend.key_positions() <= left);
  if (right >= 0) attend.hide_unless(attend.key_positions() - position <= right);
  Items results{in_layout_of(n[0], attend.result()).cast(n[0].dtype()), keys, values};
  if (n.wants(3)) {
    const int stage = normal_axis(n.integer("qk_matmul_output_mode", 0), 4);
    results.emplace_back(attend.scores()[stage].cast(n[0].dtype()));
  }
  return results;
}

Items rotary_embedding(Call& n) {
  const Expr x = heads_of(n, 0, "num_heads");
  const std::int64_t width = n.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(width == 0 ? x.dim(3) : width, 2);
  const Expr cosines = n[1].slice(-1, 0, pairs);
  const Expr sines = n[2].slice(-1, 0, pairs);
  const bool is_interleaved = n.flag("interleaved");
  return {in_layout_of(n[0], n.has(3) ? rotate_at(x, n[3], cosines, sines, is_interleaved)
                                      : rotate(x, cosines.of_rank(3), sines, is_interleaved))};
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", 7, attention,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size "
       "scale softcap softmax_precision",
       "A query whose keys are all masked gives zeros. With `nonpad_kv_seqlen`, causal queries are "
       "the last valid tokens."},
      {"RotaryEmbedding", 4, rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
  };
}

}  // namespace tinforge::importer
