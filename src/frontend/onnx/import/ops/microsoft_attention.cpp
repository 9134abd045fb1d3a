// The attention operators that ONNX Runtime's optimisers write.
#include "frontend/formulas.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

void refuse_flag(const Call& n, std::string_view name) {
  if (n.flag(name)) fail<UnsupportedError>("attribute '{}' is not supported", name);
}

// The mask is either ones and zeros, or the ends and perhaps the starts of the visible keys.
void hide_padding(const Call& n, Attend& attend, Expr mask) {
  const double penalty = n.real("mask_filter_value", -10000);
  mask = mask.cast(DataType::int64);
  if (mask.rank() > 3) fail<UnsupportedError>("a mask with {} axes is not supported", mask.rank());
  if (mask.rank() > 1) {
    attend.hide_unless((mask.rank() == 2 ? mask.unsqueeze(1) : mask).unsqueeze(1) > 0, penalty);
    return;
  }
  const Dim& batch = attend.queries.dim(0);
  const Dim has_starts = is_equal(mask.dim(0), batch * 2);
  const Expr starts = mask.slice(0, has_starts * batch, batch) * has_starts;
  const Expr keys = attend.key_positions();
  attend.hide_unless((keys < mask.slice(0, 0, batch).along(0, 4)) & (keys >= starts.along(0, 4)),
                     penalty);
}

// `keys` and `values` have their heads before their tokens, and include the past.
Expr masked_attention(const Call& n, Expr queries, Expr keys, Expr values, Expr mask, Expr bias) {
  Attend attend{queries, swap_heads(keys), swap_heads(values), n.real("scale", 0)};
  if (mask) hide_padding(n, attend, mask);
  if (bias) attend.add(bias);
  if (n.flag("unidirectional")) {
    attend.hide_unless(attend.key_positions() <=
                       attend.query_positions() + (keys.dim(2) - queries.dim(1)));
  }
  return attend.result().merge_axes(2, 2);
}

Items microsoft_attention(Call& n) {
  refuse_flag(n, "do_rotary");
  refuse_flag(n, "past_present_share_buffer");
  Expr all = matmul(n[0], n[1]);
  if (n.has(2)) all = all + n[2];
  Shape widths = to_shape(n.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.resize(3, floor_div(all.dim(2), 3));
  if (widths.size() != 3) fail<ModelError>("qkv_hidden_sizes needs three values");
  const auto part = [&](const Dim& start, const Dim& width) {
    return split_heads(all.slice(2, start, width), n.positive("num_heads"));
  };
  Expr keys = swap_heads(part(widths[0], widths[1]));
  Expr values = swap_heads(part(widths[0] + widths[1], widths[2]));
  if (n.has(4)) {
    keys = concat({n[4].at(0, 0), keys}, 2);
    values = concat({n[4].at(0, 1), values}, 2);
  }
  const Expr y =
      masked_attention(n, part(0, widths[0]), keys, values, n.optional(3), n.optional(5));
  if (!n.wants(1)) return {y};
  return {y, stack({keys, values}, 0)};
}

// Queries, keys and values, from any of the ways in which they may be packed.
Exprs unpack_multi_head(const Call& n) {
  const Dim heads = n.positive("num_heads");
  if (n[0].rank() == 5) return {n[0].at(3, 0), n[0].at(3, 1), n[0].at(3, 2)};
  const Expr queries = split_heads(n[0], heads);
  if (n[1].rank() == 5) return {queries, n[1].at(3, 0), n[1].at(3, 1)};
  if (n[1].rank() == 4) return {queries, swap_heads(n[1]), swap_heads(n[2])};
  return {queries, split_heads(n[1], heads), split_heads(n[2], heads)};
}

Items multi_head_attention(Call& n) {
  Exprs parts = unpack_multi_head(n);
  // Keys and values that come as a cache have had their bias added.
  const int biased = !n.has(3) ? 0 : n.has(1) && n[1].rank() == 4 ? 1 : 3;
  Dim start = 0;
  for (int i = 0; i < biased; ++i) {
    const Shape head{parts[i].dim(2), parts[i].dim(3)};
    parts[i] = parts[i] + n[3].slice(0, start, product(head)).reshape(head);
    start = start + product(head);
  }
  const Expr keys = n.has(6) ? concat({n[6], swap_heads(parts[1])}, 2) : swap_heads(parts[1]);
  const Expr values = n.has(7) ? concat({n[7], swap_heads(parts[2])}, 2) : swap_heads(parts[2]);
  return {masked_attention(n, parts[0], keys, values, n.optional(4), n.optional(5)), keys, values};
}

Exprs unpack_grouped(const Call& n) {
  const Dim heads = n.positive("num_heads");
  const Dim shared = n.positive("kv_num_heads");
  if (n.has(1))
    return {split_heads(n[0], heads), split_heads(n[1], shared), split_heads(n[2], shared)};
  const Expr all = split_heads(n[0], heads + shared * 2);
  return {all.slice(2, 0, heads), all.slice(2, heads, shared),
          all.slice(2, heads + shared, shared)};
}

// The cache [batch, head, capacity, depth] with each sequence's new tokens after its `past` ones.
Expr updated_cache(Expr cache, Expr tokens, Expr past, const Dim& capacity) {
  Region& region = tokens.region();
  const Dim& count = tokens.dim(1);
  const Expr offset = region.positions(capacity, 1, 2) - past;
  const Expr rows = region.positions(tokens.dim(0), 0, 2) * count + clamp(offset, 0, count - 1);
  const Expr fresh = swap_heads(tokens.merge_axes(0, 2).take(0, rows));
  const Expr place = offset.unsqueeze(1).unsqueeze(3);
  const Expr written = select(place < count, fresh, 0);
  if (!cache) return written;
  return select(place < 0, cache.pad(2, 0, capacity - cache.dim(2)), written);
}

// Tokens past the `valid` ones are padding. They enter the cache, as in ONNX Runtime, but only if
// they are finite: a weight of 0 does not stop a NaN.
Expr with_finite_padding(Expr tokens, Expr valid) {
  const Expr is_valid = tokens.region().positions(tokens.dim(1), 1, 4) < valid.along(0, 4);
  return select(is_valid | (abs(tokens) < kInfinity), tokens, 0);
}

// On a first prompt, every sequence counts up from the first of all the ids.
Expr given_positions(Expr ids, const Dim& count, const Dim& has_past) {
  Region& region = ids.region();
  const Expr counted = ids.flat().pad(0, 0, 1).at(0, 0) + region.positions(count, 1, 2);
  return from_front(select(region.size(has_past).cast(DataType::boolean), ids, counted));
}

Items group_query_attention(Call& n) {
  refuse_flag(n, "qk_output");
  Region& region = n.region();
  Exprs parts = unpack_grouped(n);
  const Dim& count = parts[0].dim(1);
  const Dim total = read_count(n[6]);
  const Expr lengths = n[5].cast(DataType::int64).reshape({parts[0].dim(0), 1}) + 1;
  // A first prompt may be padded at its end, so its length says nothing about a past.
  const Dim has_past = is_less(count, total);
  const Expr past = maximum(lengths - count, 0) * has_past;
  const Expr positions = past + region.positions(count, 1, 2);
  if (n.flag("do_rotary")) {
    const Expr angles =
        n.has(9) ? given_positions(n[9].cast(DataType::int64), count, has_past) : positions;
    for (int i = 0; i < 2; ++i) {
      parts[i] = rotate_at(parts[i], angles, n[7], n[8], n.flag("rotary_interleaved"));
    }
  }
  const Dim cached = n.has(3) ? n[3].dim(2) : 0;
  region.require(total - count, Relation::at_most, cached,
                 "the cache must hold the past that total_sequence_length counts");
  const auto updated = [&](int cache, Expr tokens) {
    return updated_cache(n.optional(cache), with_finite_padding(tokens, lengths - past), past,
                         max(cached, total));
  };
  const Expr keys = updated(3, parts[1]);
  const Expr values = updated(4, parts[2]);
  Attend attend{parts[0], swap_heads(keys.slice(2, 0, total)),
                swap_heads(values.slice(2, 0, total)), n.real("scale", 0), n.real("softcap", 0)};
  const Expr latest = minimum(positions.checked(total), maximum(lengths - 1, 0));
  const Expr distance = latest.unsqueeze(1).unsqueeze(3) - attend.key_positions();
  const std::int64_t window = n.integer("local_window_size", -1);
  attend.hide_unless(window > 0 ? (distance >= 0) & (distance < window) : distance >= 0);
  if (n.has(10)) attend.add(n[10].slice(3, 0, total));
  if (n.integer("smooth_softmax", 0) == 1) attend.sink = region.number(keys.dtype(), 0);
  if (n.has(11)) attend.sink = n[11].along(1, 4);
  return {attend.result().merge_axes(2, 2), keys, values};
}

Items microsoft_rotary_embedding(Call& n) {
  refuse_flag(n, "is_packed_batching");
  if (n.real("scale", 1) != 1) fail<UnsupportedError>("a scale other than 1 is not supported");
  const Dim heads = n.integer("num_heads", 0) > 0 ? n.positive("num_heads")
                                                  : floor_div(n[0].dim(-1), n[2].dim(1) * 2);
  const Expr x = n[0].rank() == 3 ? split_heads(n[0], heads) : swap_heads(n[0]);
  const std::int64_t width = n.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(width == 0 ? x.dim(3) : width, 2);
  // A single position is that of the first token.
  const Expr positions =
      n[1].rank() == 2 ? n[1] : n[1].scalar() + n.region().positions(x.dim(1), 1, 2);
  const Expr y = rotate_at(x, from_front(positions), n[2].slice(1, 0, pairs),
                           n[3].slice(1, 0, pairs), n.flag("interleaved"));
  return {n[0].rank() == 3 ? y.merge_axes(2, 2) : swap_heads(y)};
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", 6, microsoft_attention,
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       "`do_rotary` and `past_present_share_buffer` must be 0. No masks of rank 4."},
      {"com.microsoft.GroupQueryAttention", 12, group_query_attention,
       "do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale "
       "smooth_softmax softcap",
       "`qk_output` must be 0. No quantized cache."},
      {"com.microsoft.MultiHeadAttention", 8, multi_head_attention,
       "mask_filter_value num_heads scale unidirectional", "No shared or indirect cache."},
      {"com.microsoft.RotaryEmbedding", 4, microsoft_rotary_embedding,
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       "`is_packed_batching` must be 0, and `scale` 1."},
  };
}

}  // namespace tinforge::importer
