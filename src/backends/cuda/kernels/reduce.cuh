// Reductions across the threads that share a row: by warp shuffles, then through shared memory,
// then across a cluster. Every thread of the block must call them.

template <class T>
INLINE T exchange(T x, int lanes) {
  if constexpr (sizeof(T) == 8)
    return __shfl_xor_sync(~0u, x, lanes);
  else if constexpr (is_same<T, float>)
    return __shfl_xor_sync(~0u, x, lanes);
  else
    return T(__shfl_xor_sync(~0u, u32(x), lanes));
}

// Among `Group` neighbouring threads: a power of two up to 32, or a multiple of 32.
template <int Group, class T, class Combine>
INLINE T reduce_neighbours(T x, Combine combine) {
#pragma unroll
  for (int lanes = smaller(Group, 32) / 2; lanes > 0; lanes /= 2)
    x = combine(x, exchange(x, lanes));
  if constexpr (Group > 32) {
    __shared__ T of_warp[32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    const int first = threadIdx.x / Group * (Group / 32);
    x = of_warp[first];
    EACH(warp, Group / 32 - 1) x = combine(x, of_warp[first + warp + 1]);
  }
  return x;
}

// Among the `Group` threads that lie `Apart` apart. Both are powers of two.
template <int Group, int Apart, class T, int N, class Combine>
INLINE void reduce_strided(T (&x)[N], Combine combine, void* shared) {
  constexpr int kInWarp = ceil_div(32, Apart);
  constexpr int kParts = Group / kInWarp;
  const auto reduce_in_warp = [&](int count) {
#pragma unroll
    for (int lanes = Apart; lanes < Apart * count; lanes *= 2)
      EACH(v, N) x[v] = combine(x[v], exchange(x[v], lanes));
  };
  reduce_in_warp(kInWarp);
  if constexpr (kParts > 1) {
    constexpr int kReaders = smaller(kInWarp, kParts);
    auto& of_part = *static_cast<T(*)[N][kParts][Apart]>(shared);
    const int member = threadIdx.x / Apart, slot = threadIdx.x % Apart;
    __syncthreads();
    if (member % kInWarp == 0)
      EACH(v, N) of_part[v][member / kInWarp][slot] = x[v];
    __syncthreads();
    EACH(v, N) {
      x[v] = of_part[v][member % kReaders][slot];
      EACH(more, kParts / kReaders - 1)
        x[v] = combine(x[v], of_part[v][member % kReaders + (more + 1) * kReaders][slot]);
    }
    reduce_in_warp(kReaders);
  }
}

#if __CUDA_ARCH__ >= 900
INLINE void meet_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Among the `Blocks` blocks of a cluster, which have met before, and have each reduced their part.
template <int Blocks, int Slots, class T, int N, class Combine>
INLINE void reduce_cluster(T (&x)[N], Combine combine, u32 member_in_block, u32 slot) {
  __shared__ T of_block[Blocks][N][Slots];
  if (member_in_block < Blocks) {
    T* there = &of_block[blockIdx.x % Blocks][0][slot];
    asm("mapa.u64 %0, %0, %1;" : "+l"(there) : "r"(member_in_block));
    EACH(v, N) there[v * Slots] = x[v];
  }
  meet_cluster();
  EACH(v, N) {
    x[v] = of_block[0][v][slot];
    EACH(block, Blocks - 1) x[v] = combine(x[v], of_block[block + 1][v][slot]);
  }
}
#endif
