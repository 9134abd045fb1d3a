// Flash attention: tiled, with an online softmax and double-buffered keys and values, so that no
// scores are stored. kQueryWarps warps divide the queries and kKeyWarps the keys; their partial
// results are merged in shared memory. With few queries, blocks divide the keys too
// (flash-decoding).

constexpr int kStageBytes = KeyTile::kBytes + ValueTile::kBytes;
constexpr int kMaskRows = ceil_div(kQueries, kMaskSide);
// The rows of a slab's mask that differ.
constexpr int kMaskHalves = kHasKeyMask ? 1 : 2 * kSlabs;

KERNEL(kThreads, kBlocksAtOnce) attention(const __grid_constant__ Args a) {
  const u32 splits = key_splits(a), split = blockIdx.x % splits, block = blockIdx.x / splits;
  const u32 row_tiles = ceil_div<int>(query_count(a) * kFoldedHeads, kQueries);
  // Under a causal mask the last queries have the most work, so they start first.
  const int first_row = (row_tiles - 1 - block % row_tiles) * kQueries;
  const u32 heads = head_count(a) / kFoldedHeads, head = block / row_tiles % heads * kFoldedHeads;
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

  wait_for_inputs(a);
  const Sequence sequence(a, block / row_tiles / heads);
  const Rows rows{sequence, head, first_row};
  if (kIsPacked && rows.count() <= 0) return;
  const int share = SPLITS_KEYS ? ceil_div<u32>(sequence.keys, splits * kKeys) * kKeys : 0;
  const int begin = split * share;
  const int keys = SPLITS_KEYS ? smaller(begin + share, sequence.keys) : sequence.keys;
  const auto load_stage = [&](int stage, int first) {
    keys_of(stage).fill([&](int key) { return sequence.k(key_head) + key * k_stride1(a); }, first,
                        keys);
    values_of(stage).fill([&](int key) { return sequence.v(key_head) + key * v_stride1(a); }, first,
                          keys);
    commit_copies();
  };
  query_tile.fill<kHeadSize>(
      [&](int row) { return sequence.q(rows.head(row)) + rows.query(row) * q_stride1(a); }, 0,
      rows.count());
  load_stage(0, begin);
#if HAS_MASK_TILES
  // Keys beyond the table are treated as if their tiles were mixed.
  u8(&mask_tiles)[kMaskRows][kMaskTableLength] =
      *reinterpret_cast<u8(*)[kMaskRows][kMaskTableLength]>(shared_memory + kTableOffset);
  const int known = smaller(ceil_div(keys, kMaskSide), kMaskTableLength);
  EACH(row, kMaskRows)
    for (int i = threadIdx.x; i < known; i += kThreads) {
      const int query = first_row + row * kMaskSide;
      mask_tiles[row][i] =
          query < sequence.queries ? sequence.tile(head, query, i * kMaskSide) : kHidden;
    }
  if (!may_skip_tiles<kThreads, kQueries>(sequence, head, first_row, known)) {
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

  RunningSoftmax softmax[kSlabs];
  Results results = {};
  QueryParts query_parts;
#pragma unroll 1
  for (int first = begin, next, stage = 0; first < keys; first = next, stage ^= 1) {
    const int own_key = first + warp_key + lane % 4 * 2;
    float2 mask[kMaskHalves][kWarpKeys / 8] = {};
    const auto load_mask = [&] {
      EACH(h, kMaskHalves)
        EACH(j, kWarpKeys / 8) {
          const int row = warp_query + 8 * h + lane / 4;
          mask[h][j] = sequence.mask_pair(rows.head(row), rows.query(row),
                                          Key{u32(first + warp_key), 8u * j, lane % 4 * 2u});
        }
    };
    if (kHasKeyMask && first + warp_key < keys) load_mask();
    wait_for_copies<0>();
    show_copies();
    __syncthreads();
    next = kStages > 1 ? next_visible(first) : keys;
    if (next < keys) load_stage(stage ^ 1, next);
    // The queries are loaded again for wgmma: ptxas 13.0 may overwrite a register operand that must
    // last to the next iteration of a loop.
    if (USES_WARPGROUPS || first == begin)
      EACH(s, kSlabs)
        EACH(step, kKeySteps) {
          load_matrices(query_parts[s][step],
                        query_tile.at(warp_query + 16 * s + lane % 16, 2 * step + lane / 16));
        }
    const int mask_tile = mask_tile_at(warp_query / kMaskSide, first + warp_key);
    if (mask_tile == kHidden ||
        (USES_WARPGROUPS ? warp_query / 64 * 64 : warp_query) >= rows.count())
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
    is_raw &= kHasWholeTiles || first + warp_key + kWarpKeys <= keys;
    EACH(s, kSlabs) {
      softmax[s].weigh(scores[s], is_raw, [&] {
        EACH(j, kWarpKeys / 8)
          EACH(h, 2) {
            const float2 pair = mask[(2 * s + h) % kMaskHalves][j];
            float* two = &scores[s][4 * j + 2 * h];
            two[0] = sequence.masked_at(own_key + 8 * j, two[0], pair.x);
            two[1] = sequence.masked_at(own_key + 8 * j + 1, two[1], pair.y);
          }
      });
      if constexpr (kStages > 1) softmax[s].fade_results(results[s]);
    }
    add_values(results, scores, values_of(stage), warp_key);
  }

  // With no keys, the copies are still under way.
  if (begin >= keys) {
    wait_for_copies<0>();
    __syncthreads();
  }
  if constexpr (kKeyWarps == 1)
    store_alone(rows, softmax, results, query_tile, warp_query);
  else
    store_merged(rows, softmax, results, warp / kQueryWarps, warp_query, split);
}
