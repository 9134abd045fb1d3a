// An inclusive scan along the middle axis of [outer, length, inner]: sequential, with a thread for
// each line, or a Hillis-Steele scan with a block for each line.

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

KERNEL(256, 1) line_per_block(const __grid_constant__ Args a) {
  constexpr int kRun = 8;
  __shared__ Widened totals[256];
  const i64 base = blockIdx.x / inner(a) * length(a) * inner(a) + blockIdx.x % inner(a);
  wait_for_inputs(a);
  Widened carried = identity();
  for (i64 start = 0; start < length(a); start += 256 * kRun) {
    const i64 first = start + threadIdx.x * kRun;
    Widened run[kRun], total = identity();
    EACH(i, kRun) {
      if (first + i < length(a))
        total = combine(total, widen(a.in0[base + (first + i) * inner(a)]));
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
      if (first + i < length(a))
        a.out[base + (first + i) * inner(a)] = narrow<Element>(combine(before, run[i]));
    carried = combine(carried, totals[255]);
  }
}
