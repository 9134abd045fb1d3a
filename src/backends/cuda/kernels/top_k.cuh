// Top-k. A small k is found by repeated arg-max, with a block for each row. Otherwise it is a merge
// sort that drops what falls beyond k: a bitonic sort of each tile in shared memory, then passes in
// which each entry finds its rank among kWays sorted runs by binary search.

// Entries ascend by key, and then by index, so no two of a row are equal.
struct alignas(sizeof(Key) == sizeof(Index) ? 2 * sizeof(Key) : 16) Entry {
  Key key;
  Index index;
};

INLINE bool precedes(const Entry& x, const Entry& y) {
  return x.key < y.key || (x.key == y.key && x.index < y.index);
}

// NaN is larger than any number, and the two zeros are equal.
template <class T>
INLINE Key ascending_key(T x) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (is_float<T>) {
    const Key bits = x == 0 ? 0 : Key(to_bits(x));
    return x != x ? ~Key(0) : (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return double(T(-1)) < 0 ? Key(x) ^ kSign : Key(x);
  }
}

INLINE Entry entry_at(const Args& a, i64 row, i64 index) {
  const Key key = ascending_key(Widened(widen(a.in0[row * length(a) + index])));
  return {kLargest ? ~key : key, Index(index)};
}

KERNEL(kThreads, 1) search(const __grid_constant__ Args a) {
  __shared__ Entry best[kThreads];
  wait_for_inputs(a);
  Entry last{};
  for (i64 place = 0; place < count(a); ++place) {
    Entry own{~Key(0), ~Index(0)};
    for (i64 i = threadIdx.x; i < length(a); i += kThreads) {
      const Entry entry = entry_at(a, blockIdx.x, i);
      if ((place == 0 || precedes(last, entry)) && precedes(entry, own)) own = entry;
    }
    __syncthreads();
    best[threadIdx.x] = own;
    for (int reach = kThreads / 2; reach > 0; reach /= 2) {
      __syncthreads();
      if (threadIdx.x < reach && precedes(best[threadIdx.x + reach], best[threadIdx.x]))
        best[threadIdx.x] = best[threadIdx.x + reach];
    }
    __syncthreads();
    last = best[0];
    if (threadIdx.x == 0) a.out[blockIdx.x * count(a) + place] = last.index;
  }
}

// The passes read and write the two halves of scratch memory by turns.
INLINE Entry* runs_before(const Args& a, int pass, i64 row) {
  return reinterpret_cast<Entry*>(a.scratch) + (pass % 2 * rows(a) + row) * row_pitch(a);
}

// Puts an entry at its rank in a run that covers `span` elements, or in the output if that is all.
INLINE void deliver(const Args& a, int pass, i64 row, i64 span, i64 run, i64 rank, Entry entry) {
  if (rank >= count(a)) return;
  if (span >= length(a))
    a.out[row * count(a) + rank] = entry.index;
  else
    runs_before(a, pass, row)[run * smaller(span, count(a)) + rank] = entry;
}

// Every comparison of this network points the same way, so the size need not be a power of two.
KERNEL(kThreads, 1) sort_tiles(const __grid_constant__ Args a) {
  __shared__ Entry entries[kTile];
  const i64 tiles = ceil_div<i64>(length(a), kTile), row = blockIdx.x / tiles;
  const i64 tile = blockIdx.x % tiles;
  const int size = smaller<i64>(kTile, length(a) - tile * kTile);
  wait_for_inputs(a);
  for (int i = threadIdx.x; i < size; i += kThreads)
    entries[i] = entry_at(a, row, tile * kTile + i);
  for (int half = 1; half < size; half *= 2) {
    for (int reach = half; reach > 0; reach /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x;; pair += kThreads) {
        const int low = 2 * pair - (pair & (reach - 1));
        const int high = low ^ (reach == half ? 2 * half - 1 : reach);
        if (low >= size) break;
        if (high >= size) continue;
        const Entry first = entries[low], second = entries[high];
        if (precedes(second, first)) entries[low] = second, entries[high] = first;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += kThreads) deliver(a, 0, row, kTile, tile, i, entries[i]);
}

// Each run so far covers `span` elements, and holds its first `count` entries.
__device__ __noinline__ void merge_runs(const Args& a, int pass, i64 span) {
  wait_for_inputs(a);
  const i64 stride = smaller(span, count(a));
  const i64 slots = smaller(ceil_div(length(a), span) * stride, row_pitch(a));
  const i64 item = i64(blockIdx.x) * 256 + threadIdx.x, row = item / slots, slot = item % slots;
  const i64 run = slot / stride, first = run - run % kWays;
  const auto size_of = [&](i64 which) { return smaller(stride, length(a) - which * span); };
  if (row >= rows(a) || slot % stride >= size_of(run)) return;
  const Entry* runs = runs_before(a, pass, row);
  const Entry own = runs[slot];
  // The searches go in step, so that their loads overlap.
  i64 before[kWays] = {};
  for (i64 step = i64(1) << (63 - __clzll(stride)); step > 0; step /= 2) {
    EACH(way, kWays) {
      const i64 tried = before[way] + step;
      if (tried <= size_of(first + way) && precedes(runs[(first + way) * stride + tried - 1], own))
        before[way] = tried;
    }
  }
  i64 rank = 0;
  EACH(way, kWays) rank += before[way];
  deliver(a, pass + 1, row, span * kWays, run / kWays, rank, own);
}
