// The first `count` entries of each row, in order. A block narrows down the last one's key, and
// then its index, by histograms of their digits, until little more than `count` entries are left
// for a bitonic sort. Several blocks first reduce a long row to the best of each segment.

INLINE Entry entry_at(const Args& a, i64 row, u32 index) { return {key_at(a, row, index), index}; }

template <int Threads, class Source, class Visit>
INLINE void for_each_entry(u32 size, Source source, Visit visit) {
  constexpr int kBatch = Threads == 1024 && sizeof(Key) == 4 ? 8 : 4;
  for (u32 first = threadIdx.x; first < size; first += Threads * kBatch) {
    Entry batch[kBatch];
    EACH(i, kBatch) batch[i] = source(smaller(first + i * Threads, size - 1));
    EACH(i, kBatch)
      if (first + i * Threads < size) visit(batch[i]);
  }
}

template <int Threads>
struct Histogram {
  static constexpr int kDigitBits = Threads == 1024 ? 11 : 8;
  u32 counts[1 << kDigitBits];
  // The bucket that holds the last wanted value, and how many of its values are wanted, and not.
  u32 digit, wanted, unwanted;
};

// Finds a bound with the `wanted` least values at or below it, and at most `spare` others. If ties
// prevent that, it returns false, and `wanted` of the values that equal the bound are still to
// find.
template <int Threads, class Word, class ForEach>
INLINE bool narrow_down(Histogram<Threads>& histogram, ForEach for_each, int bits, u32 spare,
                        u32& wanted, Word& bound) {
  constexpr int kDigitBits = Histogram<Threads>::kDigitBits, kOwn = (1 << kDigitBits) / Threads;
  bound = 0;
#pragma unroll 1
  while (bits > 0) {
    const int width = smaller(bits, kDigitBits);
    bits -= width;
    EACH(i, kOwn) histogram.counts[i * Threads + threadIdx.x] = 0;
    __syncthreads();
    for_each([&](Word value) {
      const Word digit = (value - bound) >> bits;
      if (digit < Word(1) << width) atomicAdd(&histogram.counts[digit], 1u);
    });
    __syncthreads();
    u32 own[kOwn], sum = 0;
    EACH(i, kOwn) sum += own[i] = histogram.counts[threadIdx.x * kOwn + i];
    u32 before = prefix_sum<Threads>(sum).before;
    EACH(i, kOwn) {
      if (before < wanted && wanted <= before + own[i]) {
        histogram.digit = threadIdx.x * kOwn + i;
        histogram.wanted = wanted - before;
        histogram.unwanted = before + own[i] - wanted;
      }
      before += own[i];
    }
    __syncthreads();
    bound += Word(histogram.digit) << bits;
    wanted = histogram.wanted;
    if (histogram.unwanted <= spare) {
      bound += (Word(1) << bits) - 1;
      return true;
    }
  }
  return false;
}

// An entry that does not precede the `wanted` first, nor more than `spare` others.
template <int Threads, class Source>
INLINE Entry bound_of_first(const Args& a, u32 size, Source source, u32 wanted, u32 spare) {
  __shared__ Histogram<Threads> histogram;
  Entry bound{kLastKey, ~0u};
  if (size - wanted <= spare) return bound;
  const auto keys = [&](auto tally) {
    for_each_entry<Threads>(size, source, [&](Entry entry) { tally(entry.key); });
  };
  if (narrow_down(histogram, keys, kKeyBits, spare, wanted, bound.key)) return bound;
  const auto tied_indices = [&](auto tally) {
    for_each_entry<Threads>(size, source, [&](Entry entry) {
      if (entry.key == bound.key) tally(entry.index);
    });
  };
  narrow_down(histogram, tied_indices, 32 - __clz(u32(length(a) - 1)), spare, wanted, bound.index);
  return bound;
}

// Writes the first `count` entries and at most `spare` more, in any order. Returns their number.
template <int Threads, class Source>
INLINE u32 gather_first(const Args& a, u32 size, Source source, u32 spare, Entry* to) {
  __shared__ u32 taken;
  if (threadIdx.x == 0) taken = 0;
  const Entry bound = bound_of_first<Threads>(a, size, source, count(a), spare);
  __syncthreads();
  for_each_entry<Threads>(size, source, [&](Entry entry) {
    if (!precedes(bound, entry)) to[atomicAdd(&taken, 1u)] = entry;
  });
  __syncthreads();
  return taken;
}

// Every comparison of this network points the same way, so the size need not be a power of two.
template <int Threads>
INLINE void bitonic_sort(Entry* entries, int size) {
  for (int half = 1; half < size; half *= 2) {
    for (int reach = half; reach > 0; reach /= 2) {
      for (int pair = threadIdx.x;; pair += Threads) {
        const int low = 2 * pair - (pair & (reach - 1));
        const int high = low ^ (reach == half ? 2 * half - 1 : reach);
        if (low >= size) break;
        if (high >= size) continue;
        const Entry first = entries[low], second = entries[high];
        if (precedes(second, first)) entries[low] = second, entries[high] = first;
      }
      __syncthreads();
    }
  }
}

// `Room` is a power of two, and at least 32 and `count`.
template <int Threads, int Room, bool IsSegmented = false>
INLINE void select_rows(const Args& a) {
  __shared__ Entry entries[Room];
  const i64 row = blockIdx.x;
  const u32 wanted = count(a), room = 1u << (32 - __clz((wanted - 1) | 31));
  const u32 size = IsSegmented ? segments(a) * wanted : length(a);
  const auto source = [&](u32 i) {
    return IsSegmented ? finalists(a)[row * size + i] : entry_at(a, row, i);
  };
  bitonic_sort<Threads>(entries, gather_first<Threads>(a, size, source, room - wanted, entries));
  for (u32 rank = threadIdx.x; rank < wanted; rank += Threads)
    deliver(a, row, rank, entries[rank].index);
}

// This block's share of a row.
struct Segment {
  i64 row;
  u32 begin, size;

  INLINE Segment(const Args& a, u32 parts) : row(blockIdx.x / parts) {
    const u32 part = blockIdx.x % parts, shortest = u32(length(a)) / parts;
    const u32 longer = u32(length(a)) % parts;
    begin = part * shortest + smaller(part, longer);
    size = shortest + (part < longer);
  }
};

INLINE void select_segments(const Args& a) {
  const Segment own(a, segments(a));
  const auto source = [&](u32 i) { return entry_at(a, own.row, own.begin + i); };
  gather_first<1024>(a, own.size, source, 0, finalists(a) + blockIdx.x * count(a));
}

// For the radix sort. If each segment has its share of `count` at or below its bound, then no key
// above all the bounds is wanted.
INLINE void bound_segments(const Args& a) {
  const Segment own(a, bounded_segments(a));
  const auto source = [&](u32 i) { return entry_at(a, own.row, own.begin + i); };
  const u32 share = ceil_div<u32>(count(a), bounded_segments(a));
  const Entry bound = bound_of_first<1024>(a, own.size, source, share, share + own.size / 64);
  if (threadIdx.x == 0) bounds(a)[blockIdx.x] = bound.key;
}

// In a very short row, each entry counts those before it.
INLINE void rank_entries(const Args& a) {
  const i64 item = i64(blockIdx.x) * 256 + threadIdx.x, row = item / length(a);
  if (row >= rows(a)) return;
  const Entry own = entry_at(a, row, item % length(a));
  u32 rank = 0;
#pragma unroll 4
  for (u32 i = 0; i < u32(length(a)); ++i) rank += precedes(entry_at(a, row, i), own);
  if (rank < count(a)) deliver(a, row, rank, own.index);
}
