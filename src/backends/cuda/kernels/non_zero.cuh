// The coordinates of true elements, by stream compaction: each block counts its segment, and then
// lists it after those before it. A tile's positions pass through shared memory, so that
// neighbouring threads write neighbouring coordinates.

constexpr int kRun = kTile / 256;

// A bit for each of this thread's elements of the tile.
INLINE u32 true_bits(const Args& a, i64 start) {
  const i64 first = start + threadIdx.x * kRun;
  u32 bits = 0;
  if (u64(a.in0) % kRun == 0 && first + kRun <= elements(a)) {
    const auto packet = load<kRun>(a.in0 + first);
    EACH(i, kRun) bits |= u32(packet[i]) << i;
  } else {
    EACH(i, kRun) bits |= u32(first + i < elements(a) && widen(a.in0[first + i])) << i;
  }
  return bits;
}

INLINE void count_segments(const Args& a) {
  const i64 begin = blockIdx.x * span(a), end = smaller(begin + span(a), elements(a));
  i64 own = 0;
  for (i64 start = begin; start < end; start += kTile) own += __popc(true_bits(a, start));
  const i64 total = prefix_sum<256>(own).total;
  if (threadIdx.x == 0) totals(a)[blockIdx.x] = total;
}

INLINE void list_segments(const Args& a) {
  __shared__ u16 places[kTile];
  const i64 begin = blockIdx.x * span(a), end = smaller(begin + span(a), elements(a));
  i64 found = 0;
  for (u32 earlier = threadIdx.x; earlier < blockIdx.x; earlier += 256) found += totals(a)[earlier];
  found = prefix_sum<256>(found).total;
  for (i64 start = begin; start < end; start += kTile) {
    u32 bits = true_bits(a, start);
    const Prefix<u32> threads = prefix_sum<256>(u32(__popc(bits)));
    for (u32 slot = threads.before; bits != 0; bits &= bits - 1)
      places[slot++] = threadIdx.x * kRun + __ffs(bits) - 1;
    __syncthreads();
    for (u32 i = threadIdx.x; i < threads.total && found + i < count(a); i += 256) {
      // Division is several times faster in 32 bits.
      if (elements(a) <= 0xFFFFFFFFLL)
        write_coordinates(a, a.out + found + i, u32(start + places[i]));
      else
        write_coordinates(a, a.out + found + i, start + places[i]);
    }
    found += threads.total;
  }
}
