// Reductions across the threads that share a row. Every thread of the block must call them.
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

// Among the `Group` threads that lie `Apart` apart.
template <int Group, int Apart, class T, int N, class Combine>
INLINE void reduce_strided(T (&x)[N], Combine combine, void* shared) {
  if constexpr (Group > 1) {
    auto& of_thread = *static_cast<T(*)[N][Group * Apart]>(shared);
    __syncthreads();
    EACH(v, N) of_thread[v][threadIdx.x] = x[v];
    __syncthreads();
    EACH(v, N) {
      x[v] = of_thread[v][threadIdx.x % Apart];
      EACH(other, Group - 1)
        x[v] = combine(x[v], of_thread[v][threadIdx.x % Apart + (other + 1) * Apart]);
    }
  }
}
