// Top-k with a block for each row: a small k by repeated arg-max, and a larger one by a bitonic
// sort in scratch memory.

struct Entry {
  Widened value;
  i64 index;  // Negative for none, which comes last.
};

INLINE bool precedes(const Entry& x, const Entry& y) {
  if (x.index < 0 || y.index < 0) return x.index >= 0;
  const auto exceeds = [](Widened p, Widened q) { return p > q || (p != p && q == q); };
  if (exceeds(x.value, y.value)) return kLargest;
  return exceeds(y.value, x.value) ? !kLargest : x.index < y.index;
}

KERNEL(kThreads, 1) search(const __grid_constant__ Args a) {
  __shared__ Entry best[kThreads];
  const Element* row = a.in0 + blockIdx.x * length(a);
  wait_for_inputs(a);
  Entry last{};
  for (i64 place = 0; place < count(a); ++place) {
    Entry own{{}, -1};
    for (i64 i = threadIdx.x; i < length(a); i += kThreads) {
      const Entry entry{widen(row[i]), i};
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

// Every comparison of this network points the same way, so the length need not be a power of two.
KERNEL(kThreads, 1) sort(const __grid_constant__ Args a) {
  Entry* entries = reinterpret_cast<Entry*>(a.scratch) + blockIdx.x * length(a);
  wait_for_inputs(a);
  for (i64 i = threadIdx.x; i < length(a); i += kThreads)
    entries[i] = {widen(a.in0[blockIdx.x * length(a) + i]), i};
  for (i64 half = 1; half < length(a); half *= 2) {
    for (i64 reach = half; reach > 0; reach /= 2) {
      __syncthreads();
      for (i64 pair = threadIdx.x;; pair += kThreads) {
        const i64 low = 2 * pair - (pair & (reach - 1));
        const i64 high = low ^ (reach == half ? 2 * half - 1 : reach);
        if (low >= length(a)) break;
        if (high >= length(a)) continue;
        const Entry first = entries[low], second = entries[high];
        if (precedes(second, first)) entries[low] = second, entries[high] = first;
      }
    }
  }
  __syncthreads();
  for (i64 i = threadIdx.x; i < count(a); i += kThreads)
    a.out[blockIdx.x * count(a) + i] = entries[i].index;
}
