// The attention operators that ONNX Runtime's optimisers write.
#include <cmath>

#include "frontend/formulas.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/windows.hpp"

namespace tinforge::importer {
namespace {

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
Attend masked_attention(const Call& n, Expr queries, Expr keys, Expr values, Expr mask, Expr bias) {
  Attend attend{queries, swap_heads(keys), swap_heads(values), n.real("scale", 0)};
  if (mask) hide_padding(n, attend, mask);
  if (bias) attend.add(bias);
  if (n.flag("unidirectional")) {
    attend.hide_unless(attend.key_positions() <=
                       attend.query_positions() + (keys.dim(2) - queries.dim(1)));
  }
  return attend;
}

Items microsoft_attention(Call& n) {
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
  const Expr y = masked_attention(n, part(0, widths[0]), keys, values, n.optional(3), n.optional(5))
                     .result()
                     .merge_axes(2, 2);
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

// Beam search leaves the cache in place, and says from which beam each past token comes.
Expr follow_beams(Expr cache, Expr sources) {
  Region& region = cache.region();
  const Dim& beams = sources.of_rank(3).dim(1);
  const Expr rows = from_front(sources.slice(2, 0, cache.dim(2))).checked(beams) +
                    region.positions(sources.dim(0), 0, 3) * beams;
  const Expr places = rows.merge_axes(0, 2) * cache.dim(2) + region.positions(cache.dim(2), 1, 2);
  return swap_heads(swap_heads(cache).merge_axes(0, 2).take(0, places));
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
  Exprs seen{swap_heads(parts[1]), swap_heads(parts[2])};
  Exprs present = seen;
  for (int i = 0; i < 2 && n.has(6); ++i) {
    // With a length, the cache is a buffer that keeps its size.
    const Expr cache = n[6 + i];
    const Expr past = n.has(8) ? cache.slice(2, 0, read_count(n[8])) : cache;
    present[i] = concat({past, seen[i]}, 2);
    seen[i] = concat({n.has(9) ? follow_beams(past, n[9]) : past, seen[i]}, 2);
    if (!n.has(8)) continue;
    const Dim used = present[i].dim(2);
    present[i] = concat({present[i], cache.slice(2, used, cache.dim(2) - used)}, 2);
  }
  const Attend attend =
      masked_attention(n, parts[0], seen[0], seen[1], n.optional(4), n.optional(5));
  Items results{attend.result().merge_axes(2, 2), present[0], present[1]};
  if (n.wants(3)) results.emplace_back(attend.scores()[2].cast(n[0].dtype()));
  return results;
}

// T5's bias. Half of the buckets hold one distance each, and the others grow geometrically.
Items relative_position_bias(Call& n) {
  Region& region = n.region();
  const Expr table = n[0].of_rank(2).reshape({n[0].dim(1), n[0].dim(0)});
  const bool is_bidirectional = n.flag("is_bidirectional");
  const std::int64_t buckets =
      fixed_size(region, table.dim(1), "the number of buckets") / (is_bidirectional ? 2 : 1);
  const std::int64_t exact = buckets / 2;
  const std::int64_t farthest = n.positive("max_distance");
  if (exact < 1 || farthest <= exact)
    fail<ModelError>("{} buckets do not suit max_distance {}", buckets, farthest);
  const Expr ahead =
      region.positions(read_count(n[2]), 1, 2) - region.positions(read_count(n[1]), 0, 2);
  const Expr distance = is_bidirectional ? abs(ahead) : maximum(-ahead, 0);
  // A distance at the very start of a bucket stays in it, however a device rounds its logarithm.
  constexpr double kSlack = 1e-5;
  const double per_log = static_cast<double>(buckets - exact) /
                         std::log(static_cast<double>(farthest) / static_cast<double>(exact));
  const Expr far = ln(maximum(distance, exact).cast(DataType::float32) / exact) * per_log + kSlack;
  Expr bucket = select(distance < exact, distance, clamped_index(far + exact, buckets));
  if (is_bidirectional) bucket = select(ahead > 0, bucket + buckets, bucket);
  return {table.take(1, bucket).unsqueeze(0)};
}

// The input as [batch, token, head, depth].
Expr heads_to_rotate(const Call& n) {
  const Dim heads = n.integer("num_heads", 0) > 0 ? n.positive("num_heads")
                                                  : floor_div(n[0].dim(-1), n[2].dim(1) * 2);
  return n[0].rank() == 3 ? split_heads(n[0], heads) : swap_heads(n[0]);
}

Dim rotated_pairs(const Call& n, Expr x) {
  const std::int64_t width = n.integer("rotary_embedding_dim", 0);
  return floor_div(width == 0 ? x.dim(3) : width, 2);
}

Items microsoft_rotary_embedding(Call& n) {
  const Expr x = heads_to_rotate(n);
  const Dim pairs = rotated_pairs(n, x);
  // A single position is that of the first token.
  const Expr positions =
      n[1].rank() == 2 ? n[1] : n[1].scalar() + n.region().positions(x.dim(1), 1, 2);
  const Expr y = rotate_at(x, from_front(positions), n[2].slice(1, 0, pairs),
                           n[3].slice(1, 0, pairs), n.flag("interleaved"));
  return {n[0].rank() == 3 ? y.merge_axes(2, 2) : swap_heads(y)};
}

// Each pair takes its angle from the token's position in time, height or width.
Items multimodal_rotary_embedding(Call& n) {
  const Expr x = heads_to_rotate(n);
  const Ints sections = window_list(n, "mrope_section", 3, 0);
  const Dim pairs = sections[0] + sections[1] + sections[2];
  n.region().require(pairs, Relation::equal, rotated_pairs(n, x),
                     "mrope_section must add up to the rotated pairs");
  const std::int64_t layout = n.integer("mrope_layout", 0);
  if (layout != 0 && layout != 1) fail<UnsupportedError>("mrope_layout must be 0 or 1");
  const Expr pair = n.region().positions(pairs);
  const Expr is_height = layout == 0 ? (pair >= sections[0]) & (pair < sections[0] + sections[1])
                                     : equal(pair % 3, 1) & (pair < 3 * sections[1]);
  const Expr is_width = layout == 0 ? pair >= sections[0] + sections[1]
                                    : equal(pair % 3, 2) & (pair < 3 * sections[2]);
  const Expr rows =
      from_front(n[1].of_shape({3, x.dim(0), x.dim(1)})).checked(n[2].of_rank(2).dim(0));
  const auto look_up = [&](Expr table) {
    const Expr all = table.of_shape(n[2].shape()).slice(1, 0, pairs).take(0, rows);
    return select(is_height, all.at(0, 1), select(is_width, all.at(0, 2), all.at(0, 0)));
  };
  const Expr y = rotate(x, look_up(n[2]), look_up(n[3]), n.flag("interleaved"));
  return {n[0].rank() == 3 ? y.merge_axes(2, 2) : swap_heads(y)};
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", 6, microsoft_attention,
       "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes "
       "rotary_embedding_dim scale unidirectional",
       "No masks of rank 4."},
      {"com.microsoft.MRotaryEmbedding", 4, multimodal_rotary_embedding,
       "interleaved is_packed_batching=0 mrope_layout mrope_section num_heads rotary_embedding_dim "
       "scale=1"},
      {"com.microsoft.MultiHeadAttention", 10, multi_head_attention,
       "mask_filter_value num_heads scale unidirectional"},
      {"com.microsoft.RelativePositionBias", 3, relative_position_bias,
       "is_bidirectional max_distance"},
      {"com.microsoft.RotaryEmbedding", 4, microsoft_rotary_embedding,
       "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale=1"},
  };
}

}  // namespace tinforge::importer
