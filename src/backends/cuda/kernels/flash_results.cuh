// How flash attention's results leave: normalised at once, or first merged with those of the warps
// and blocks that have seen other keys.

// A block's rows are queries, each with kFoldedHeads heads that share their keys.
struct Rows {
  const Sequence& s;
  u32 first_head;
  int first;

  INLINE int count() const { return s.queries * kFoldedHeads - first; }
  INLINE u32 query(u32 row) const { return (first + row) / kFoldedHeads; }
  INLINE u32 head(u32 row) const { return first_head + (first + row) % kFoldedHeads; }
  INLINE i64 result(u32 row) const { return s.result_row(head(row), query(row)); }
};

constexpr int kResultChunks = kValueHeadSize / 8;
// A partial row has its peak and its total after its columns.
constexpr int kPeak = kValueSteps * 16, kTotal = kPeak + 1;
using PartialRow = float[kPeak + 8];

// For a warp that has seen all the keys.
INLINE void store_alone(const Rows& rows, const RunningSoftmax (&softmax)[kSlabs],
                        const Results& results, QueryTile staging, int first_row) {
  const int lane = threadIdx.x % 32;
  char* own = shared_memory + (staging.at(first_row, 0) - shared_address(shared_memory));
  EACH(s, kSlabs)
    EACH(h, 2) {
      const float factor = normaliser(softmax[s].row_total(h), rows.s.keys);
      u32* row =
          reinterpret_cast<u32*>(own + (16 * s + 8 * h + lane / 4) * staging.kPitch) + lane % 4;
      EACH(j, kResultChunks)
        row[4 * j] = pack_pair<Element>(results[s][4 * j + 2 * h] * factor,
                                        results[s][4 * j + 2 * h + 1] * factor);
    }
  __syncwarp();
  EACH(i, ceil_div(kSlabs * 16 * kResultChunks, 32)) {
    const int row = (lane + 32 * i) / kResultChunks, chunk = (lane + 32 * i) % kResultChunks;
    if (row >= kSlabs * 16 || first_row + row >= rows.count()) break;
    put(rows.s.a, rows.result(first_row + row), 8 * chunk,
        load<8>(reinterpret_cast<const Element*>(own + row * staging.kPitch) + 8 * chunk));
  }
}

INLINE float fade_of(float peak, float highest) {
  return unless_nan(quick::exp2((peak - finite_or_zero(highest)) * kLog2E));
}

// Eight columns of a row.
struct Merged {
  float total = 0, values[8] = {};

  INLINE void leave(const Args& a, i64 row, int column, int keys) {
    EACH(v, 8) values[v] *= normaliser(total, keys);
    put(a, row, column, values);
  }
};

INLINE float* partial_row(const Args& a, i64 row, int split) {
  return reinterpret_cast<PartialRow*>(a.scratch)[row * key_splits(a) + split];
}

// For warps that have each seen a share of the block's keys. It overwrites all tiles.
INLINE void store_merged(const Rows& rows, const RunningSoftmax (&softmax)[kSlabs],
                         const Results& results, int share, int first_row, int split) {
  auto& parts = *reinterpret_cast<PartialRow(*)[kKeyWarps][kQueries]>(shared_memory);
  const Args& a = rows.s.a;
  const int lane = threadIdx.x % 32;
  __syncthreads();
  EACH(s, kSlabs)
    EACH(h, 2) {
      float* row = parts[share][first_row + 16 * s + 8 * h + lane / 4];
      EACH(j, kResultChunks)
        *reinterpret_cast<float2*>(row + 8 * j + lane % 4 * 2) = {results[s][4 * j + 2 * h],
                                                                  results[s][4 * j + 2 * h + 1]};
      const float sum = softmax[s].row_total(h);
      if (lane % 4 == 0) *reinterpret_cast<float2*>(row + kPeak) = {softmax[s].peak[h], sum};
    }
  __syncthreads();
  EACH(i, ceil_div(kQueries * kResultChunks, kThreads)) {
    const u32 index = threadIdx.x + i * kThreads;
    const int row = index / kResultChunks, column = index % kResultChunks * 8;
    if (row >= kQueries || row >= rows.count()) break;
    float peak = MINUS_INFINITY;
    EACH(warp, kKeyWarps) peak = fmaxf(peak, parts[warp][row][kPeak]);
    Merged merged;
    EACH(warp, kKeyWarps) {
      const float* part = parts[warp][row];
      const float fade = fade_of(part[kPeak], peak);
      merged.total = fmaf(fade, part[kTotal], merged.total);
      const auto eight = load<8>(part + column);
      EACH(v, 8) merged.values[v] = fmaf(fade, eight[v], merged.values[v]);
    }
    if (key_splits(a) == 1) {
      merged.leave(a, rows.result(row), column, rows.s.keys);
      continue;
    }
    float* partial = partial_row(a, rows.result(row), split);
    store(partial + column, merged.values);
    if (column == 0) *reinterpret_cast<float2*>(partial + kPeak) = {peak, merged.total};
  }
}

#if SPLITS_KEYS
// A lane for each split, so that a warp waits for memory once.
KERNEL(128, 4) merge_splits(const __grid_constant__ Args a) {
  const u32 index = blockIdx.x * 4 + threadIdx.x / 32, split = threadIdx.x % 32;
  const u32 row = index / kResultChunks, column = index % kResultChunks * 8;
  wait_for_inputs(a);
  if (row >= all_heads(a) * query_count(a)) return;
  const bool exists = split < key_splits(a);
  const float* part = partial_row(a, row, exists ? split : 0);
  const float peak = part[kPeak], total = part[kTotal];
  const auto eight = load<8>(part + column);
  const auto sum = [&](float x) {
    return reduce_neighbours<32>(exists ? x : 0, [](float x, float y) { return x + y; });
  };
  const float fade =
      fade_of(peak, reduce_neighbours<32>(peak, [](float x, float y) { return fmaxf(x, y); }));
  Merged merged{sum(fade * total)};
  EACH(v, 8) merged.values[v] = sum(fade * eight[v]);
  if (split == 0) merged.leave(a, row, column, key_count(a));
}
#endif
