// Flash attention: tiled, with an online softmax and double-buffered keys and values, so that no
// scores are stored. kQueryWarps warps divide the queries and kKeyWarps the keys; their partial
// results are merged in shared memory. With few queries, blocks divide the keys too
// (flash-decoding).

constexpr int kStageBytes = KeyTile::kBytes + ValueTile::kBytes;
constexpr int kMaskRows = ceil_div(kQueries, kMaskSide);
// The rows of a slab's mask that differ.
constexpr int kMaskHalves = kHasKeyMask ? 1 : 2 * kSlabs;

// How many keys each block takes.
INLINE int share_of(const Args& a, int keys) {
  return SPLITS_KEYS ? ceil_div<u32>(keys, u32(key_splits(a)) * kKeys) * kKeys : keys;
}

// In decoding, the cache comes from memory while the kernels before this one run. They may not have
// written its length yet, which can only spoil the guess.
INLINE void prefetch_cache(const Args& a, u32 batch, u32 key_head, u32 split) {
  // More would only take the memory from the weights.
  constexpr int kMostBytes = 2 << 20, kLine = 128 / sizeof(Element);
  u64 length = key_count(a);
  if constexpr (kHasLengths)
    length = smaller<u64>(length, static_cast<const volatile i64*>(extents(a))[batch]);
  const int share = share_of(a, length), first = split * share;
  const int most = kMostBytes / ((kHeadSize + kValueHeadSize) * sizeof(Element)) / gridDim.x;
  const int end = smaller<int>(first + smaller(share, most), length);
  const auto prefetch = [](const Element* row, int size) {
    EACH(line, ceil_div(size, kLine))
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + line * kLine));
  };
  for (int key = first + threadIdx.x; key < end; key += kThreads) {
    prefetch(a.in1 + batch * k_stride0(a) + key * k_stride1(a) + key_head * k_stride2(a),
             kHeadSize);
    prefetch(a.in2 + batch * v_stride0(a) + key * v_stride1(a) + key_head * v_stride2(a),
             kValueHeadSize);
  }
}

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

  if constexpr (kPrefetchesCache) prefetch_cache(a, block / row_tiles / heads, key_head, split);
  wait_for_inputs(a);
  const Sequence sequence(a, block / row_tiles / heads);
  const Rows rows{sequence, head, first_row};
  if (kIsPacked && rows.count() <= 0) return;
  const int share = SPLITS_KEYS ? share_of(a, sequence.keys) : 0;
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
    float2 mask[kMaskHalves][kWarpKeys / 8] = {};
    const auto load_mask = [&] {
      MaskBits<kMaskHalves, kWarpKeys> bits;
      if constexpr (kHasMaskBits)
        bits.find(sequence, head, rows.query(warp_query + lane / 4), first + warp_key);
      EACH(h, kMaskHalves)
        EACH(j, kWarpKeys / 8) {
          const int row = warp_query + 8 * h + lane / 4;
          mask[h][j] = sequence.mask_pair(rows.head(row), rows.query(row),
                                          Key{u32(first + warp_key), 8u * j, lane % 4 * 2u},
                                          bits.pair(h, j));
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
        sequence.apply_mask(scores[s], first + warp_key,
                            [&](int h, int j) { return mask[(2 * s + h) % kMaskHalves][j]; });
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
