// Exclusive scans across a warp, by shuffles, and across a block. All their threads must call them.

INLINE int lane_id() { return threadIdx.x % 32; }
INLINE int warp_id() { return threadIdx.x / 32; }
INLINE u32 lanes_below() { return (1u << lane_id()) - 1; }

template <class T>
INLINE T from_lane(T x, int lane) {
  if constexpr (sizeof(T) == 8 || is_float<T>)
    return __shfl_sync(~0u, x, lane & 31);
  else
    return T(__shfl_sync(~0u, u32(x), lane & 31));
}

template <class T>
struct Prefix {
  T before, total;
};

template <class T, class Combine>
INLINE Prefix<T> scan_lanes(T x, T identity, Combine combine) {
  EACH(step, 5) {
    const T below = from_lane(x, lane_id() - (1 << step));
    if (lane_id() >= 1 << step) x = combine(below, x);
  }
  const T below = from_lane(x, lane_id() - 1);
  return {lane_id() == 0 ? identity : below, from_lane(x, 31)};
}

// Of one value for each warp. With 32 threads, each warp of the block stands alone.
template <int Threads, class T, class Combine>
INLINE Prefix<T> scan_warps(T of_warp, T identity, Combine combine) {
  if constexpr (Threads == 32) {
    return {identity, of_warp};
  } else {
    __shared__ T totals[Threads / 32];
    __syncthreads();
    if (lane_id() == 0) totals[warp_id()] = of_warp;
    __syncthreads();
    const Prefix<T> warps =
        scan_lanes(lane_id() < Threads / 32 ? totals[lane_id()] : identity, identity, combine);
    return {from_lane(warps.before, warp_id()), warps.total};
  }
}

template <int Threads, class T>
INLINE Prefix<T> prefix_sum(T x) {
  const auto add = [](T left, T right) { return left + right; };
  const Prefix<T> lanes = scan_lanes(x, T(0), add);
  const Prefix<T> warps = scan_warps<Threads>(lanes.total, T(0), add);
  return {warps.before + lanes.before, warps.total};
}
