// Scatter as a copy, then the updates: combined atomically, or with no combiner, stored by
// the last update of each row, which an atomic maximum elects.

INLINE i64 item() { return i64(blockIdx.x) * 256 + threadIdx.x; }

template <class T>
INLINE void copy_all(const T* from, T* to, i64 count) {
  constexpr int kBatch = 4;
  const i64 stride = i64(gridDim.x) * 256;
  for (i64 first = item(); first < count; first += kBatch * stride) {
    T batch[kBatch] = {};
    EACH(i, kBatch)
      if (first + i * stride < count) batch[i] = from[first + i * stride];
    EACH(i, kBatch)
      if (first + i * stride < count) to[first + i * stride] = batch[i];
  }
}

// The caller may have given one memory for the data and the result.
INLINE void prepare(const Args& a) {
  for (i64 i = item(); kElects && i < updates(a); i += i64(gridDim.x) * 256) votes(a)[a.in1[i]] = 0;
  if (a.out == a.in0) return;
  const i64 vectors = (u64(a.in0) | u64(a.out)) % 16 == 0 ? elements(a) * sizeof(Element) / 16 : 0;
  const i64 done = vectors * (16 / sizeof(Element));
  copy_all(reinterpret_cast<const uint4*>(a.in0), reinterpret_cast<uint4*>(a.out), vectors);
  copy_all(a.in0 + done, a.out + done, elements(a) - done);
}

INLINE void elect(const Args& a) {
  if (item() < updates(a)) atomicMax(votes(a) + a.in1[item()], u64(item()));
}

// The float32 instruction flushes subnormals, which cannot matter beside an update this large.
template <class T>
INLINE bool add_at_once(T* total, T x) {
  if constexpr (is_same<T, float>) {
    if (fabsf(x) >= 0x1p-100f) return atomicAdd(total, x), true;
  } else if constexpr (is_same<T, double> || is_same<T, int> || is_same<T, u32>) {
    return atomicAdd(total, x), true;
  } else if constexpr (is_same<T, i64> || is_same<T, u64>) {
    return atomicAdd(reinterpret_cast<u64*>(total), u64(x)), true;
  }
  return false;
}

INLINE void update(const Args& a) {
  if (item() >= updates(a) * pieces(a)) return;
  const i64 index = item() / pieces(a), row = a.in1[index];
  const i64 place = row * pieces(a) + item() % pieces(a);
#if COMBINES
  if (kAdds && add_at_once(a.out + place, a.in2[item()])) return;
  // An 8- or 16-bit element is swapped as part of its word, whose other bytes keep their values.
  const int shift = u64(a.out + place) % sizeof(Word) * 8;
  Word* word = reinterpret_cast<Word*>(u64(a.out + place) - shift / 8);
  const Word bits = Word(~0ULL >> (64 - 8 * sizeof(Element))) << shift;
  for (Word seen = *word, expected = ~seen; seen != expected;) {
    expected = seen;
    const Element combined =
        narrow<Element>(combine(widen(from_bits<Element>(seen >> shift)), widen(a.in2[item()])));
    seen = atomicCAS(word, expected, (expected & ~bits) | Word(to_bits(combined)) << shift);
  }
#else
  if (!kElects || votes(a)[row] == index)
    reinterpret_cast<Piece*>(a.out)[place] = reinterpret_cast<const Piece*>(a.in2)[item()];
#endif
}
