// ONNX Runtime's attention for decoders. Its cache [batch, head, capacity, depth] may be larger
// than its content, and each sequence has a length of its own.
#include "frontend/formulas.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

// Where one run's tokens lie in their sequences. The tensors are int64 [batch, 1].
struct Chunk {
  Dim count;     // The tokens of each sequence in this run, with padding.
  Dim total;     // The most that `lengths` may be.
  Dim has_past;  // 0 or 1.
  Expr lengths;  // With the new tokens.
  Expr past;

  /// [batch, token].
  Expr positions() const { return past + past.region().positions(count, 1, 2); }
  /// The same, with padding at the last valid position.
  Expr valid_positions() const { return minimum(positions(), maximum(lengths - 1, 0)); }
};

Chunk chunk_of(const Dim& count, Expr lengths, Expr total, Expr valid_counts) {
  Chunk chunk{count, read_count(total), 1};
  chunk.lengths = checked_lengths(lengths, chunk.total).unsqueeze(1);
  if (valid_counts) {
    const Expr counts = checked_lengths(valid_counts.of_shape(lengths.shape()), count).unsqueeze(1);
    chunk.past = checked_lengths(chunk.lengths - counts, chunk.total);
  } else {
    // A first prompt may be padded at its end, so its length says nothing about a past.
    chunk.has_past = is_less(count, chunk.total);
    chunk.past = maximum(chunk.lengths - count, 0) * chunk.has_past;
  }
  return chunk;
}

// There are as many new keys as queries, or none. Until a run shows otherwise, a number that is not
// known is taken to be the first.
Expr new_tokens(const Call& n, Expr x) {
  const Dim& count = n[0].dim(1);
  const Dim& length = x.dim(1);
  if (length == count || length == 0) return x;
  if (n.exact_reshapes()) n.region().demand_if_possible({}, {length}, "whether there are new keys");
  n.region().note_assumption();
  n.region().require(is_less(length, count) + is_less(count, length), Relation::equal, 0,
                     "there must be as many new keys as queries, or none");
  return x.slice(1, 0, count);
}

Exprs unpack_grouped(const Call& n) {
  const Dim heads = n.positive("num_heads");
  const Dim shared = n.positive("kv_num_heads");
  if (n.has(1)) {
    return {split_heads(n[0], heads), split_heads(new_tokens(n, n[1]), shared),
            split_heads(new_tokens(n, n[2]), shared)};
  }
  const Expr all = split_heads(n[0], heads + shared * 2);
  return {all.slice(2, 0, heads), all.slice(2, heads, shared),
          all.slice(2, heads + shared, shared)};
}

// On a first prompt, every sequence counts up from the first of all the ids.
Expr given_positions(Expr ids, const Chunk& chunk) {
  Region& region = ids.region();
  ids = ids.cast(DataType::int64);
  const Expr counted = ids.flat().pad(0, 0, 1).at(0, 0) + region.positions(chunk.count, 1, 2);
  return from_front(select(region.size(chunk.has_past).cast(DataType::boolean), ids, counted));
}

// Tokens past the valid ones are padding. They enter the cache, as in ONNX Runtime, but only if
// they are finite: a weight of 0 does not stop a NaN.
Expr with_finite_padding(Expr tokens, const Chunk& chunk) {
  const Expr is_valid =
      tokens.region().positions(tokens.dim(1), 1, 4) < (chunk.lengths - chunk.past).along(0, 4);
  return select(is_valid | (abs(tokens) < kInfinity), tokens, 0);
}

// From [batch, row] to an axis of the cache, and to the keys' axis of the scores.
Expr on_cache_rows(Expr x) { return x.unsqueeze(1).unsqueeze(3); }
Expr on_keys(Expr x) { return x.unsqueeze(1).unsqueeze(2); }

// The tokens at `places` [batch, row] among each sequence's own, as a cache.
Expr tokens_at(Expr tokens, Expr places) {
  const Dim& count = tokens.dim(1);
  const Expr rows =
      tokens.region().positions(tokens.dim(0), 0, 2) * count + clamp(places, 0, count - 1);
  return swap_heads(tokens.merge_axes(0, 2).take(0, rows));
}

struct UpdatedCache {
  Expr present;
  Expr seen;       // What the queries attend to, as a cache.
  Expr positions;  // Of those rows, as [batch or 1, row]. An empty row has a negative one.
  Expr lengths;    // [batch], if the rows past them may hold anything.
};

Attend attend_to(Expr queries, const UpdatedCache& keys, const UpdatedCache& values, double scale) {
  const Expr lengths = keys.lengths ? keys.lengths : values.lengths;
  return {.queries = queries,
          .keys = swap_heads(keys.seen),
          .values = swap_heads(values.seen),
          .scale = scale,
          .lengths = lengths};
}

// A cache that is as long as total_sequence_length is a shared buffer, which a context can update
// in place. Its rows past the new tokens stay as they were.
UpdatedCache write_to_cache(Expr cache, Expr tokens, const Chunk& chunk) {
  const Expr present = tensor_scatter(cache, swap_heads(tokens), 2, chunk.past.flat(), false);
  return {present, present, cache.region().positions(chunk.total, 1, 2), chunk.lengths.flat()};
}

// Each sequence's new tokens go after its past ones.
UpdatedCache append_to_cache(Expr cache, Expr tokens, const Chunk& chunk) {
  Region& region = tokens.region();
  const Dim cached = cache ? cache.dim(2) : 0;
  const Dim capacity = max(cached, chunk.total);
  const Expr offset = region.positions(capacity, 1, 2) - chunk.past;
  Expr present = select(on_cache_rows(offset) < chunk.count, tokens_at(tokens, offset), 0);
  if (cache)
    present = select(on_cache_rows(offset) < 0, cache.pad(2, 0, capacity - cached), present);
  return {present, present.slice(2, 0, chunk.total), region.positions(chunk.total, 1, 2)};
}

// A cache for a sliding window holds the latest tokens from its first row on. When it is full, all
// that have left the window are evicted at once.
UpdatedCache slide_cache(Expr cache, Expr tokens, const Chunk& chunk, std::int64_t window) {
  Region& region = tokens.region();
  const Dim& capacity = cache.dim(2);
  region.require(
      window, Relation::at_most, capacity,
      "with sliding_window_cache, the cache must have room for local_window_size tokens");
  const Dim stride = capacity - window + 1;
  const auto evicted = [&](Expr length) { return maximum(length - window, 0) / stride * stride; };
  const Expr row = region.positions(capacity, 1, 2);
  const Expr before = evicted(chunk.past) + row;
  const Expr kept = select(on_cache_rows(before < chunk.past), cache, 0);
  const Expr all = concat({swap_heads(kept), tokens}, 1);
  const Expr after = evicted(chunk.lengths) + row;
  const Expr places =
      after + select(after < chunk.past, -evicted(chunk.past), capacity - chunk.past);
  return {select(on_cache_rows(after < chunk.lengths), tokens_at(all, places), 0), swap_heads(all),
          concat({select(before < chunk.past, before, -1), chunk.positions()}, 1)};
}

// A layer that shares another's cache brings no tokens.
UpdatedCache read_cache(Expr cache, const Chunk& chunk) {
  const Expr positions = cache.region().positions(chunk.total, 1, 2);
  return {cache,
          select(on_cache_rows(positions < chunk.lengths), cache.slice(2, 0, chunk.total), 0),
          positions};
}

// A quantised cache is moved as bytes. With 4 bits, each holds two values that are offset by 8.
struct CacheFormat {
  DataType type;
  Expr scale;  // Broadcasts against a cache.
  bool has_nibbles;

  Expr encode(Expr tokens) const {
    const Expr scaled = swap_heads(swap_heads(tokens).widened() / scale);
    if (!has_nibbles) return quantized(scaled, {}, type).bitcast(DataType::uint8);
    const Expr pairs = (decoded(quantized(scaled, {}, DataType::int4)) + 8)
                           .cast(DataType::uint8)
                           .split_axis(3, {floor_div(tokens.dim(3), 2), 2});
    return pairs.at(4, 0) | (pairs.at(4, 1) << 4);
  }

  Expr decode(Expr bytes) const {
    if (has_nibbles) return (unpack_fields(bytes, 4).cast(DataType::float32) - 8) * scale;
    return decoded(bytes.bitcast(type)).cast(DataType::float32) * scale;
  }
};

// `side` is 0 for the keys and 1 for the values.
std::optional<CacheFormat> cache_format(const Call& n, int side, Expr tokens) {
  const std::string_view scaling =
      n.choice(side == 0 ? "k_quant_type" : "v_quant_type", {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  if (scaling == "NONE") return std::nullopt;
  const DataType type = n[3 + side].dtype();
  const bool has_nibbles = n.integer("kv_cache_bit_width", 8) == 4;
  if (has_nibbles ? type != DataType::uint8
                  : type != DataType::int8 && type != DataType::float8_e4m3fn) {
    fail<UnsupportedError>("a quantised cache must be int8 or float8_e4m3fn, or uint8 with 4 bits");
  }
  const Expr scale = n[12 + side];
  return CacheFormat{
      type,
      scaling == "PER_TENSOR" ? scale.scalar() : scale.reshape({tokens.dim(2), 1, tokens.dim(3)}),
      has_nibbles};
}

UpdatedCache update_grouped_cache(const Call& n, int side, Expr tokens, Chunk chunk) {
  const std::optional<CacheFormat> format = cache_format(n, side, tokens);
  const Expr cache = format ? n[3 + side].bitcast(DataType::uint8) : n.optional(3 + side);
  tokens = with_finite_padding(tokens, chunk);
  if (format) tokens = format->encode(tokens);
  UpdatedCache updated;
  if (n.flag("sliding_window_cache")) {
    updated =
        slide_cache(cache ? cache : n[3 + side], tokens, chunk, n.positive("local_window_size"));
  } else if (tokens.dim(1) == 0 && cache) {
    updated = read_cache(cache, chunk);
  } else if (cache && !format && !n.has(16) && cache.dim(2) == chunk.total) {
    updated = write_to_cache(cache, tokens, chunk);
  } else {
    const Dim cached = cache ? cache.dim(2) : 0;
    if (n.has(16)) {
      chunk.past = checked_lengths(chunk.past, cached);
    } else {
      n.region().require(chunk.total - chunk.count, Relation::at_most, cached,
                         "the cache must hold the past that total_sequence_length counts");
    }
    updated = append_to_cache(cache, tokens, chunk);
  }
  if (!format) return updated;
  return {updated.present.bitcast(format->type), format->decode(updated.seen).cast(n[0].dtype()),
          updated.positions};
}

void normalize_and_rotate(const Call& n, Exprs& parts, const Chunk& chunk) {
  // With counts of valid tokens, the padding may lie past the tables of angles.
  const Expr positions = n.has(9)    ? given_positions(n[9], chunk)
                         : n.has(16) ? chunk.valid_positions()
                                     : chunk.positions();
  for (int i = 0; i < 2; ++i) {
    if (i == 1 && parts[i].dim(1) == 0) break;
    if (n.has(14) || n.has(15)) {
      const double epsilon =
          n.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", n.real("qk_norm_epsilon", 1e-6));
      parts[i] = layer_norm(parts[i], -1, epsilon, false, n[14 + i], {});
    }
    if (n.flag("do_rotary"))
      parts[i] = rotate_at(parts[i], positions, n[7], n[8], n.flag("rotary_interleaved"));
  }
}

// `rows` [batch or 1, row] are the positions of the keys.
Expr visible_keys(const Call& n, const Chunk& chunk, Expr rows) {
  if (!n.flag("causal", true)) {
    if (n.integer("local_window_size", -1) > 0)
      fail<ModelError>("local_window_size needs causal=1");
    return on_keys(rows < chunk.lengths);
  }
  const Expr distance = on_cache_rows(chunk.valid_positions()) - on_keys(rows);
  const std::int64_t window = n.integer("local_window_size", -1);
  const Expr is_near = window > 0 ? (distance >= 0) & (distance < window) : distance >= 0;
  return n.flag("sliding_window_cache") ? is_near & on_keys(rows >= 0) : is_near;
}

// The bias has a column for each position.
Expr bias_for_rows(const Call& n, const Chunk& chunk, Expr rows) {
  const Expr bias = n[10].of_rank(4).slice(3, 0, chunk.total);
  if (!n.flag("sliding_window_cache")) return bias;
  Shape shape = bias.shape();
  shape[0] = rows.dim(0);
  const Expr all = bias.broadcast_to(shape);
  shape[3] = rows.dim(1);
  return take_along(all, 3, on_keys(clamp(rows, 0, chunk.total - 1)).broadcast_to(shape));
}

Items group_query_attention(Call& n) {
  Exprs parts = unpack_grouped(n);
  const Chunk chunk =
      chunk_of(parts[0].dim(1), n[5].reshape({parts[0].dim(0)}) + 1, n[6], n.optional(16));
  normalize_and_rotate(n, parts, chunk);
  const UpdatedCache keys = update_grouped_cache(n, 0, parts[1], chunk);
  const UpdatedCache values = update_grouped_cache(n, 1, parts[2], chunk);
  Attend attend = attend_to(parts[0], keys, values, n.real("scale", 0));
  attend.softcap = n.real("softcap", 0);
  const Expr is_visible = visible_keys(n, chunk, keys.positions);
  attend.hide_unless(is_visible);
  if (n.has(10)) attend.add(bias_for_rows(n, chunk, keys.positions));
  if (n.integer("smooth_softmax", 0) == 1) attend.sink = n.region().number(n[0].dtype(), 0);
  if (n.has(11)) attend.sink = n[11].along(1, 4);
  Items results{attend.result().merge_axes(2, 2), keys.present, values.present};
  const std::int64_t stage = n.integer("qk_output", 0);
  if (n.wants(3) && (stage == 1 || stage == 2) && !n.flag("sliding_window_cache")) {
    results.emplace_back(select(is_visible, attend.scores()[stage + 1], 0).cast(n[0].dtype()));
  }
  return results;
}

// From compressed sparse rows to booleans [layout, row, column].
Expr dense_layouts(Expr row_starts, Expr columns) {
  Region& region = columns.region();
  const Dim size = row_starts.of_rank(2).dim(1) - 1;
  const Dim& layouts = row_starts.dim(0);
  const Dim& entries = columns.of_rank(2).dim(1);
  const Expr ends = row_starts.slice(1, 1, size).cast(DataType::int64).unsqueeze(1);
  // The padding after the last entry goes to a spare row.
  const Expr rows =
      (ends <= region.positions(entries, 1, 3)).cast(DataType::int64).sum({2}).squeeze(2);
  const Expr column = from_front(select(rows < size, columns, 0)).checked(size);
  const Expr places = (region.positions(layouts, 0, 2) * (size + 1) + rows) * size + column;
  const Expr marks =
      scatter_rows(region.zeros(DataType::int32, {layouts * (size + 1) * size}), places,
                   region.number(DataType::int32, 1).broadcast_to(places.shape()));
  return marks.split_axis(0, {layouts, size + 1, size}).slice(1, 0, size) > 0;
}

Items sparse_attention(Call& n) {
  Exprs parts = unpack_grouped(n);
  const Chunk chunk = chunk_of(parts[0].dim(1), n[8].reshape({parts[0].dim(0)}), n[7], {});
  for (int i = 0; i < 2 && n.flag("do_rotary"); ++i) {
    parts[i] = rotate_at(parts[i], chunk.positions(), n[9], n[10], n.flag("rotary_interleaved"));
  }
  const UpdatedCache keys = update_grouped_cache(n, 0, parts[1], chunk);
  const UpdatedCache values = update_grouped_cache(n, 1, parts[2], chunk);
  Attend attend = attend_to(parts[0], keys, values, n.real("scale", 0));
  const Expr layouts = dense_layouts(n[5], n[6]);
  const std::int64_t block = n.positive("sparse_block_size");
  n.region().require(chunk.total, Relation::at_most, layouts.dim(1) * block,
                     "the sequence is longer than the sparse layout");
  // The heads take the layouts in turn.
  const Expr layout = n.region().positions(parts[0].dim(2), 1, 4) % layouts.dim(0);
  const Expr row = layout * layouts.dim(1) + on_cache_rows(chunk.valid_positions() / block);
  const Expr is_kept =
      layouts.flat().take(0, row * layouts.dim(2) + on_keys(keys.positions / block));
  attend.hide_unless(is_kept & visible_keys(n, chunk, keys.positions));
  return {attend.result().merge_axes(2, 2), keys.present, values.present};
}

}  // namespace

Operators microsoft_cache_operators() {
  return {
      {"com.microsoft.GroupQueryAttention", 17, group_query_attention,
       "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
       "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
       "scale "
       "sliding_window_cache smooth_softmax softcap v_quant_type",
       "No `qk_output` with `sliding_window_cache`."},
      {"com.microsoft.SparseAttention", 11, sparse_attention,
       "do_rotary kv_num_heads num_heads rotary_interleaved scale sparse_block_size"},
  };
}

}  // namespace tinforge::importer
