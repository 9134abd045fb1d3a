// Flash attention: tiled, with an online softmax and double-buffered keys and values, so that no
// scores are stored. kQueryWarps warps divide the queries and kKeyWarps the keys; their partial
// results are merged in shared memory.

constexpr int kStageBytes = KeyTile::kBytes + ValueTile::kBytes;
constexpr int kMaskRows = ceil_div(kQueries, kMaskSide);
// The rows of a slab's mask that differ.
constexpr int kMaskHalves = kHasKeyMask ? 1 : 2 * kSlabs;

KERNEL(kThreads, kBlocksAtOnce) attention(const __grid_constant__ Args a) {
  const int queries = query_count(a), keys = key_count(a);
  const u32 query_tiles = ceil_div(queries, kQueries);
  // Under a causal mask the last queries have the most work, so they start first.
  const int first_query = (query_tiles - 1 - blockIdx.x % query_tiles) * kQueries;
  const u32 head = blockIdx.x / query_tiles % u32(head_count(a));
  const i64 batch = blockIdx.x / query_tiles / u32(head_count(a));
  const u32 key_head = head / u32(heads_per_key(a));
  const int lane = threadIdx.x % 32, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int warp_query = warp % kQueryWarps * kSlabs * 16,
            warp_key = warp / kQueryWarps * kWarpKeys;
  const QueryTile query_tile{shared_address(shared_memory) + kStages * kStageBytes};
  const auto keys_of = [](int stage) {
    return KeyTile{shared_address(shared_memory) + stage * kStageBytes};
  };
  const auto values_of = [&](int stage) {
    return ValueTile{keys_of(stage).base + KeyTile::kBytes};
  };
  const auto load_stage = [&](int stage, int first) {
    keys_of(stage).fill(a.in1 + batch * k_stride0(a) + key_head * k_stride2(a), k_stride1(a), first,
                        keys);
    values_of(stage).fill(a.in2 + batch * v_stride0(a) + key_head * v_stride2(a), v_stride1(a),
                          first, keys);
    commit_copies();
  };
  const auto mask_pair = [&](int query, int key) {
    float2 pair{};
#if HAS_MASK
    const float* row = reinterpret_cast<const float*>(a.in3) + batch * mask_stride0(a) +
                       head * mask_stride1(a) + smaller(query, queries - 1) * mask_stride2(a);
    if constexpr (kHasPairedMask)
      pair = *reinterpret_cast<const float2*>(row + smaller(key, keys - 2));
    else
      pair = {row[smaller(key, keys - 1) * mask_stride3(a)],
              row[smaller(key + 1, keys - 1) * mask_stride3(a)]};
#endif
    return pair;
  };

  wait_for_inputs(a);
  query_tile.fill<kHeadSize>(a.in0 + batch * q_stride0(a) + head * q_stride2(a), q_stride1(a),
                             first_query, queries);
  load_stage(0, 0);
#if HAS_MASK_TILES
  // Keys beyond the table are treated as if their tiles were mixed.
  u8(&mask_tiles)[kMaskRows][kMaskTableLength] =
      *reinterpret_cast<u8(*)[kMaskRows][kMaskTableLength]>(shared_memory + kTableOffset);
  const int known = smaller(ceil_div(keys, kMaskSide), kMaskTableLength);
  EACH(row, kMaskRows)
    for (int i = threadIdx.x; i < known; i += kThreads) {
      const int tile_row = first_query / kMaskSide + row;
      mask_tiles[row][i] = tile_row * kMaskSide < queries
                               ? a.in4[batch * tiles_stride0(a) + head * tiles_stride1(a) +
                                       tile_row * tiles_stride2(a) + i]
                               : kHidden;
    }
  if (!may_skip_tiles<kThreads, kQueries>(a, batch, head, first_query, known)) {
    EACH(row, kMaskRows)
      for (int i = threadIdx.x; i < known; i += kThreads) {
        if (mask_tiles[row][i] == kHidden) mask_tiles[row][i] = kMixed;
      }
  }
  const auto mask_tile_at = [&](int row, int key) {
    return key >= keys                          ? kHidden
           : key / kMaskSide < kMaskTableLength ? mask_tiles[row][key / kMaskSide]
                                                : kMixed;
  };
#else
  const auto mask_tile_at = [&](int, int key) {
    return key >= keys ? kHidden : HAS_MASK ? kMixed : kZeros;
  };
#endif
  const auto next_visible = [&](int first) {
    for (first += kKeys; HAS_MASK_TILES && first < keys; first += kKeys) {
      bool is_hidden = true;
      EACH(row, kMaskRows)
        EACH(i, ceil_div(kKeys, kMaskSide))
          is_hidden &= mask_tile_at(row, first + i * kMaskSide) == kHidden;
      if (!is_hidden) break;
    }
    return first;
  };

  RunningSoftmax softmax;
  QueryParts query_parts;
#pragma unroll 1
  for (int first = 0, next, stage = 0; first < keys; first = next, stage ^= 1) {
    const int own_key = first + warp_key + lane % 4 * 2;
    float2 mask[kMaskHalves][kWarpKeys / 8] = {};
    const auto load_mask = [&] {
      EACH(h, kMaskHalves)
        EACH(j, kWarpKeys / 8)
          mask[h][j] = mask_pair(first_query + warp_query + 8 * h + lane / 4, own_key + 8 * j);
    };
    if constexpr (kHasKeyMask) load_mask();
    wait_for_copies<0>();
    show_copies();
    __syncthreads();
    next = kStages > 1 ? next_visible(first) : keys;
    if (next < keys) load_stage(stage ^ 1, next);
    // The queries are loaded again for wgmma: ptxas 13.0 may overwrite a register operand that must
    // last to the next iteration of a loop.
    if (USES_WARPGROUPS || first == 0)
      EACH(s, kSlabs)
        EACH(step, kKeySteps) {
          load_matrices(query_parts[s][step],
                        query_tile.at(warp_query + 16 * s + lane % 16, 2 * step + lane / 16));
        }
    const int mask_tile = mask_tile_at(warp_query / kMaskSide, first + warp_key);
    if (mask_tile == kHidden ||
        first_query + (USES_WARPGROUPS ? warp_query / 64 * 64 : warp_query) >= queries)
      continue;

    // A mask of keys alone is often zeros but for its end.
    bool is_raw = mask_tile == kZeros;
    if constexpr (kHasKeyMask) {
      u32 bits = 0;
      EACH(j, kWarpKeys / 8) bits |= __float_as_uint(mask[0][j].x) | __float_as_uint(mask[0][j].y);
      is_raw = __all_sync(~0u, bits << 1 == 0);
    } else if (mask_tile == kMixed) {
      load_mask();
    }
    Scores scores;
    start_scores(scores, query_parts, keys_of(stage), warp_key);
    await_scores(scores);
    is_raw &= kScale > 0 && (kHasWholeTiles || first + warp_key + kWarpKeys <= keys);
    if (!is_raw || !softmax.weigh<true>(scores)) {
      EACH(s, kSlabs)
        EACH(j, kWarpKeys / 8)
          EACH(h, 2) {
            const float2 pair = mask[(2 * s + h) % kMaskHalves][j];
            float* two = &scores[s][4 * j + 2 * h];
            two[0] =
                kHasWholeTiles || own_key + 8 * j < keys ? masked(two[0], pair.x) : MINUS_INFINITY;
            two[1] = kHasWholeTiles || own_key + 8 * j + 1 < keys ? masked(two[1], pair.y)
                                                                  : MINUS_INFINITY;
          }
      softmax.weigh<false>(scores);
    }
    add_values(softmax.results, scores, values_of(stage), warp_key);
  }

  // With no keys, the copies are still under way.
  if (keys == 0) {
    wait_for_copies<0>();
    __syncthreads();
  }
  const Output output{a, (batch * queries + first_query) * head_count(a) + head};
  if constexpr (kKeyWarps == 1)
    softmax.store_alone(output, queries - first_query, keys, query_tile, warp_query);
  else
    softmax.store_merged(output, queries - first_query, keys, warp / kQueryWarps, warp_query);
}
