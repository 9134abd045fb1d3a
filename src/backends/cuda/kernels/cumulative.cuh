// An inclusive scan along the middle axis of [outer, length, inner]: sequential, with a thread for
// each line, or a Hillis-Steele scan with a block for each segment of a line. With several segments
// it is reduce-then-scan: a first kernel leaves each one's total in scratch memory.

KERNEL(256, 1) line_per_thread(const __grid_constant__ Args a) {
  const i64 line = i64(blockIdx.x) * 256 + threadIdx.x;
  wait_for_inputs(a);
  if (line >= lines(a)) return;
  i64 at = line / inner(a) * length(a) * inner(a) + line % inner(a);
  Widened total = identity();
  for (i64 i = 0; i < length(a); ++i, at += inner(a)) {
    total = combine(total, widen(a.in0[at]));
    a.out[at] = narrow<Element>(total);
  }
}

// Returns `carried` combined with the whole of this block's segment.
template <bool kStores>
INLINE Widened scan_segment(const Args& a, Widened carried) {
  constexpr int kRun = 8;
  __shared__ Widened totals[256];
  const i64 line = blockIdx.x / segments(a), begin = blockIdx.x % segments(a) * segment_length(a);
  const i64 end = smaller(begin + segment_length(a), length(a));
  const i64 base = line / inner(a) * length(a) * inner(a) + line % inner(a);
  for (i64 start = begin; start < end; start += 256 * kRun) {
    const i64 first = start + threadIdx.x * kRun;
    Widened run[kRun], total = identity();
    EACH(i, kRun) {
      if (first + i < end) total = combine(total, widen(a.in0[base + (first + i) * inner(a)]));
      run[i] = total;
    }
    __syncthreads();
    totals[threadIdx.x] = total;
    for (int reach = 1; reach < 256; reach *= 2) {
      __syncthreads();
      if (threadIdx.x >= reach) total = combine(totals[threadIdx.x - reach], total);
      __syncthreads();
      totals[threadIdx.x] = total;
    }
    __syncthreads();
    const Widened before = threadIdx.x == 0 ? carried : combine(carried, totals[threadIdx.x - 1]);
    EACH(i, kRun)
      if (kStores && first + i < end)
        a.out[base + (first + i) * inner(a)] = narrow<Element>(combine(before, run[i]));
    carried = combine(carried, totals[255]);
  }
  return carried;
}

KERNEL(256, 1) reduce_segments(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  const Widened total = scan_segment<false>(a, identity());
  if (threadIdx.x == 0) reinterpret_cast<Widened*>(a.scratch)[blockIdx.x] = total;
}

KERNEL(256, 1) scan_segments(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  Widened carried = identity();
#pragma unroll 8
  for (u32 earlier = blockIdx.x - blockIdx.x % segments(a); earlier < blockIdx.x; ++earlier)
    carried = combine(carried, reinterpret_cast<const Widened*>(a.scratch)[earlier]);
  scan_segment<true>(a, carried);
}
