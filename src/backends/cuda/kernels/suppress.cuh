// Greedy non-maximum suppression of sorted candidates, in rounds that each take a span of them.
// The whole GPU strikes out those that a box kept in an earlier round overlaps. Then one block for
// each group decides the rest, a warp's worth at a time. No matrix of overlaps is stored.

constexpr u32 kStruckOut = ~0u;

// For the sort. No candidate has the last key.
INLINE Key key_at(const Args& a, i64 group, u32 index) {
  const i64 at = group * boxes(a) + index;
  const Key key = descending_key(a.in1[at]);
  return widen(a.in2[at]) ? key : kLastKey;
}
INLINE void deliver(const Args& a, i64 group, u32 rank, u32 index) {
  order(a)[group * boxes(a) + rank] = index;
}

struct alignas(16) Corners {
  float top, left, bottom, right;
};
struct Box {
  Corners corners;
  int label;
};

template <int Size>
struct Boxes {
  Corners corners[Size];
  int labels[kHasClasses ? Size : 1];

  INLINE Box operator[](int i) const { return {corners[i], kHasClasses ? labels[i] : 0}; }
  INLINE void set(int i, const Box& box) {
    corners[i] = box.corners;
    if (kHasClasses) labels[i] = box.label;
  }
};

INLINE Box box_at(const Args& a, u32 group, i64 index) {
  const float* at = a.in0 + (group / u32(groups_of_image(a)) * boxes(a) + index) * 4;
  return {{at[0], at[1], at[2], at[3]}, label_at(a, group * boxes(a) + index)};
}

INLINE float area_of(float height, float width) {
  return op::mul(op::add(height, pixel()), op::add(width, pixel()));
}

// A corner that is NaN makes the area NaN, and so overlaps nothing.
INLINE bool overlaps(const Box& one, const Box& other, float threshold) {
  const Corners &x = one.corners, &y = other.corners;
  const float height = fminf(x.bottom, y.bottom) - fmaxf(x.top, y.top);
  const float width = fminf(x.right, y.right) - fmaxf(x.left, y.left);
  if (!(height >= 0 && width >= 0 && one.label == other.label)) return false;
  const float shared = area_of(height, width);
  const float both = op::add(area_of(x.bottom - x.top, x.right - x.left),
                             area_of(y.bottom - y.top, y.right - y.left));
  return shared > 0 && shared / op::sub(both, shared) > threshold;
}

// Whether a box that is alive stays so beside the kept ones from `begin`, `Threads` of them in each
// `stride`. All threads must call it.
template <int Threads>
INLINE bool survives(const Args& a, u32 group, const Box& own, bool is_alive, u32 begin, u32 end,
                     u32 stride, Boxes<Threads>& staged) {
  const float threshold = *a.in3;
  for (u32 first = begin; first < end; first += stride) {
    const u32 size = smaller<u32>(end - first, Threads);
    if (threadIdx.x < size)
      staged.set(threadIdx.x, box_at(a, group, a.out[group * most(a) + first + threadIdx.x]));
    __syncthreads();
    for (u32 i = 0; i < size && is_alive; ++i) is_alive = !overlaps(staged[i], own, threshold);
    __syncthreads();
  }
  return is_alive;
}

// A block compares a tile of the span with a slice of the kept boxes.
INLINE void strike_out(const Args& a, int round) {
  __shared__ Boxes<kStrikeThreads> staged;
  const u32 span_tiles = ceil_div<u32>(span(a), kStrikeThreads), slice = blockIdx.x % kSlices;
  const u32 group = blockIdx.x / kSlices / span_tiles;
  const u32 place = blockIdx.x / kSlices % span_tiles * kStrikeThreads;
  const i64 first = round * span(a) + place;
  const u32 kept = kept_counts(a)[group], candidates = candidate_counts(a)[group];
  if (kept == most(a) || first >= candidates || slice * kStrikeThreads >= kept) return;
  // Another slice may strike it out meanwhile.
  volatile u32* slot = order(a) + group * boxes(a) + first + threadIdx.x;
  const bool exists = place + threadIdx.x < span(a) && first + threadIdx.x < candidates;
  const u32 index = exists ? *slot : kStruckOut;
  const bool was_alive = index != kStruckOut;
  const Box own = box_at(a, group, was_alive ? index : 0);
  const bool is_alive = survives(a, group, own, was_alive, slice * kStrikeThreads, kept,
                                 kSlices * kStrikeThreads, staged);
  if (was_alive && !is_alive) *slot = kStruckOut;
}

// The lanes whose boxes are kept. A box is safe once no better undecided one overlaps it.
INLINE u32 decide_warp(bool is_alive, u32 threats) {
  u32 winners = 0;
  for (u32 undecided = __ballot_sync(~0u, is_alive); undecided != 0;) {
    const u32 safe = undecided & __ballot_sync(~0u, (threats & undecided) == 0);
    winners |= safe;
    undecided &= ~(safe | __ballot_sync(~0u, (threats & safe) != 0));
  }
  return winners;
}

INLINE u32 count_candidates(const Args& a, u32 group) {
  u32 own = 0;
#pragma unroll 4
  for (i64 i = threadIdx.x; i < boxes(a); i += 1024) own += widen(a.in2[group * boxes(a) + i]);
  return prefix_sum<1024>(own).total;
}

INLINE void keep_boxes(const Args& a, int round) {
  __shared__ Boxes<1024> staged;
  __shared__ u32 winners_of[32];
  const u32 group = blockIdx.x, limit = most(a);
  const float threshold = *a.in3;
  i64* positions = a.out + group * most(a);
  for (u32 i = threadIdx.x; round == 0 && i < limit; i += 1024) positions[i] = -1;
  const u32 candidates = round == 0 ? count_candidates(a, group) : candidate_counts(a)[group];
  const u32 kept_before = round == 0 ? 0 : kept_counts(a)[group];
  const i64 end = smaller<i64>((round + 1) * span(a), candidates);
  u32 kept = kept_before;
  for (i64 first = round * span(a); first < end && kept < limit; first += 1024) {
    const u32 index =
        first + threadIdx.x < end ? order(a)[group * boxes(a) + first + threadIdx.x] : kStruckOut;
    const Box own = box_at(a, group, index != kStruckOut ? index : 0);
    __syncthreads();
    bool is_alive = survives(a, group, own, index != kStruckOut, kept_before, kept, 1024, staged);
    staged.set(threadIdx.x, own);
    __syncthreads();
    u32 threats = 0;
    for (u32 rest = __ballot_sync(~0u, is_alive); rest != 0; rest &= rest - 1) {
      const int lane = __ffs(rest) - 1;
      if (is_alive && lane < lane_id() && overlaps(staged[warp_id() * 32 + lane], own, threshold))
        threats |= 1u << lane;
    }
    for (int warp = 0; warp < 32 && first + warp * 32 < end && kept < limit; ++warp) {
      if (warp == warp_id()) {
        const u32 winners = decide_warp(is_alive, threats);
        const u32 place = kept + __popc(winners & lanes_below());
        if ((winners >> lane_id() & 1) != 0 && place < limit) positions[place] = index;
        if (lane_id() == 0) winners_of[warp] = winners;
        is_alive = false;
      }
      __syncthreads();
      kept += __popc(winners_of[warp]);
      for (u32 rest = winners_of[warp]; rest != 0 && is_alive; rest &= rest - 1)
        is_alive = !overlaps(staged[warp * 32 + __ffs(rest) - 1], own, threshold);
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    candidate_counts(a)[group] = candidates;
    kept_counts(a)[group] = smaller(kept, limit);
  }
}
