// An inclusive scan along the middle axis of [outer, length, inner]. A warp or a block scans a
// dense line by shuffles, and a thread walks any other. Few lines are cut into segments, for
// reduce-then-scan. The sizes alone fix the order of operations, so results repeat.

template <int Threads, bool Stores, class T>
INLINE Widened scan_dense(const T* from, T* to, i64 size, Widened carried) {
  constexpr int kWidth = smaller<int>(16 / sizeof(T), 8), kPackets = kWidth == 8 ? 2 : 4;
  constexpr int kStride = 32 * kWidth, kStep = Threads * kWidth * kPackets;
  const auto join = [](Widened x, Widened y) { return combine(x, y); };
  const bool is_aligned = (u64(from) | u64(to)) % (kWidth * sizeof(T)) == 0;
  const int first = (Threads == 32 ? 0 : warp_id()) * kPackets * kStride + lane_id() * kWidth;
  for (i64 start = 0; start < size; start += kStep) {
    const int end = smaller<i64>(size - start, kStep);
    const T* own = from + start + first;
    Widened x[kPackets][kWidth];
    if (is_aligned && end == kStep) {
      EACH(p, kPackets) {
        const auto packet = load<kWidth>(own + p * kStride);
        EACH(v, kWidth) x[p][v] = packet[v];
      }
    } else {
      EACH(p, kPackets)
        EACH(v, kWidth) {
          x[p][v] =
              first + p * kStride + v < end ? Widened(widen(own[p * kStride + v])) : identity();
        }
    }
    Widened before[kPackets], of_warp = identity();
    EACH(p, kPackets) {
      EACH(v, kWidth - 1) x[p][v + 1] = combine(x[p][v], x[p][v + 1]);
      const Prefix<Widened> lanes = scan_lanes(x[p][kWidth - 1], identity(), join);
      before[p] = combine(of_warp, lanes.before);
      of_warp = combine(of_warp, lanes.total);
    }
    const Prefix<Widened> warps = scan_warps<Threads>(of_warp, identity(), join);
    if constexpr (Stores) {
      EACH(p, kPackets) {
        const Widened base = combine(carried, combine(warps.before, before[p]));
        EACH(v, kWidth) x[p][v] = combine(base, x[p][v]);
        const int at = first + p * kStride;
        if (is_aligned && at + kWidth <= end) {
          store(to + start + at, x[p]);
        } else {
          EACH(v, kWidth)
            if (at + v < end) to[start + at + v] = narrow<T>(x[p][v]);
        }
      }
    }
    carried = combine(carried, warps.total);
  }
  return carried;
}

INLINE void scan_by_warps(const Args& a) {
  const i64 line = i64(blockIdx.x) * 8 + warp_id();
  if (line >= lines(a)) return;
  scan_dense<32, true>(a.in0 + line * length(a), a.out + line * length(a), length(a), identity());
}

// Without `Stores`, it leaves its segment's total in scratch memory.
template <bool Stores>
INLINE void scan_by_blocks(const Args& a) {
  const i64 line = blockIdx.x / u32(block_segments(a));
  const i64 segment = blockIdx.x % u32(block_segments(a));
  const i64 begin = segment * block_span(a), at = line * length(a) + begin;
  Total* of_line = totals(a) + line * block_segments(a);
  Widened total = identity();
  if (Stores) total = scan_dense<256, false>(of_line, of_line, segment, total);
  total = scan_dense<256, Stores>(a.in0 + at, a.out + at, smaller(block_span(a), length(a) - begin),
                                  total);
  if (!Stores && threadIdx.x == 0) of_line[segment] = narrow<Total>(total);
}

template <bool Stores>
INLINE void scan_by_threads(const Args& a) {
  constexpr int kBatch = 8;
  const i64 item = i64(blockIdx.x) * 256 + threadIdx.x, segments = thread_segments(a);
  if (item >= lines(a) * segments) return;
  const i64 column = item % inner(a), segment = item / inner(a) % segments;
  const i64 outer = item / inner(a) / segments, begin = segment * thread_span(a);
  Total* of_line = totals(a) + (outer * inner(a) + column) * segments;
  Widened total = identity();
  if (Stores && segment > 0) {
#pragma unroll 4
    for (i64 i = segments > kMostUnscanned ? segment - 1 : 0; i < segment; ++i)
      total = combine(total, widen(of_line[i]));
  }
  i64 at = (outer * length(a) + begin) * inner(a) + column;
  for (i64 left = smaller(thread_span(a), length(a) - begin); left > 0; left -= kBatch) {
    Element x[kBatch] = {};
    EACH(i, kBatch)
      if (i < left) x[i] = a.in0[at + i * inner(a)];
    EACH(i, kBatch) {
      if (i < left) total = combine(total, widen(x[i]));
      if (Stores && i < left) a.out[at + i * inner(a)] = narrow<Element>(total);
    }
    at += kBatch * inner(a);
  }
  if (!Stores) of_line[segment] = narrow<Total>(total);
}

INLINE void scan_totals(const Args& a) {
  Total* of_line = totals(a) + blockIdx.x * thread_segments(a);
  scan_dense<256, true>(of_line, of_line, thread_segments(a), identity());
}
