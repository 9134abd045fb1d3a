// Scatter as a copy, then the updates: combined by compare-and-swap, or with no combiner, stored by
// the last update of each row, which an atomic maximum elects.

INLINE i64 item() { return i64(blockIdx.x) * 256 + threadIdx.x; }

KERNEL(256, 1) copy(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  if (!kIsInPlace && item() < rows(a) * width(a)) a.out[item()] = a.in0[item()];
  if (!COMBINES && item() < rows(a)) reinterpret_cast<u64*>(a.scratch)[item()] = 0;
}

KERNEL(256, 1) elect(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  if (item() < updates(a))
    atomicMax(reinterpret_cast<u64*>(a.scratch) + a.in1[item()], u64(item()));
}

KERNEL(256, 1) update(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  if (item() >= updates(a) * width(a)) return;
  const i64 index = item() / width(a), row = a.in1[index];
  Element* target = a.out + row * width(a) + item() % width(a);
#if COMBINES
  // An 8- or 16-bit element is swapped as part of its word, whose other bytes keep their values.
  const int shift = u64(target) % sizeof(Word) * 8;
  Word* word = reinterpret_cast<Word*>(u64(target) - shift / 8);
  const Word bits = Word(~0ULL >> (64 - 8 * sizeof(Element))) << shift;
  for (Word seen = *word, expected = ~seen; seen != expected;) {
    expected = seen;
    const Element combined =
        narrow<Element>(combine(widen(from_bits<Element>(seen >> shift)), widen(a.in2[item()])));
    seen = atomicCAS(word, expected, (expected & ~bits) | Word(to_bits(combined)) << shift);
  }
#else
  if (reinterpret_cast<u64*>(a.scratch)[row] == index) *target = a.in2[item()];
#endif
}
