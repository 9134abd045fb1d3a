// Screening, for block-sparse tile skipping. A hidden tile may be skipped only if it is tame (see
// MaskTile), so its keys and values are read, but not multiplied: a NaN or a huge value there still
// counts.

#if HAS_MASK_TILES
using Piece = Packet<Element, kScreeningWidth>;

// Rows of one head.
template <int HeadSize>
struct HeadRows {
  static constexpr int kPieces = HeadSize > 0 ? HeadSize / kScreeningWidth : 1;
  const Element* first;
  i64 stride;

  INLINE Piece piece(int index, int rows) const {
    return load_if<kScreeningWidth>(
        HeadSize > 0 && index < rows * kPieces,
        first + index / kPieces * stride + index % kPieces * kScreeningWidth);
  }
};

// Whether this thread's share of both is tame.
template <int Threads, int Ahead, class First, class Second>
INLINE bool are_tame(First first, Second second, int rows, int thread) {
  constexpr int kPieces = First::kPieces > Second::kPieces ? First::kPieces : Second::kPieces;
  u32 wild = 0;
#pragma unroll 1
  for (int start = thread; start < rows * kPieces; start += Ahead * Threads) {
    Piece pieces[2 * Ahead];
    EACH(i, Ahead) {
      pieces[2 * i] = first.piece(start + i * Threads, rows);
      pieces[2 * i + 1] = second.piece(start + i * Threads, rows);
    }
    EACH(i, 2 * Ahead) {
      if constexpr (is_same<Element, Half> && kScreeningWidth > 1)
        EACH(w, kScreeningWidth / 2) wild = note_non_finite<Half>(pieces[i].word[w], wild);
      else
        EACH(v, kScreeningWidth) wild |= !(fabsf(pieces[i][v]) < kTameMagnitude);
    }
  }
  return wild == 0;
}

template <int Threads, int Ahead>
INLINE bool are_keys_tame(const Sequence& s, u32 key_head, int first_tile, int end_tile,
                          int thread = threadIdx.x) {
  const i64 first = i64(first_tile) * kMaskSide;
  return are_tame<Threads, Ahead>(
      HeadRows<kHeadSize>{s.k(key_head) + first * k_stride1(s.a), k_stride1(s.a)},
      HeadRows<kValueHeadSize>{s.v(key_head) + first * v_stride1(s.a), v_stride1(s.a)},
      int(smaller<i64>(i64(end_tile) * kMaskSide, s.keys) - first), thread);
}

// In float16, a query that is not tame makes a NaN of any row whose mask only adds.
constexpr bool kScreensQueries = kMaskSelects || kSoftcap != 0 || !is_same<Element, Half>;

template <int Threads>
INLINE bool are_queries_tame(const Sequence& s, u32 head, int first, int most,
                             int thread = threadIdx.x) {
  return are_tame<Threads, 4>(
      HeadRows<kHeadSize>{s.q(head) + first * q_stride1(s.a), q_stride1(s.a)}, HeadRows<0>{},
      smaller(most, s.queries - first), thread);
}

#if SHARES_SCREENING
// Many blocks skip the same tile. One block of an earlier head screens it for all, which also
// brings it into L2. Nobody waits for that: a block screens what it finds unknown.
INLINE u32 key_tiles(const Args& a) { return ceil_div<i64>(key_count(a), kMaskSide); }
INLINE volatile char& is_known_tame(const Args& a, i64 any_head, int tile) {
  return a.scratch[any_head * key_tiles(a) + tile];
}

template <int Threads>
INLINE void screen_for_others(const Args& a, u32 any_head, int tile) {
  constexpr int kAhead = ceil_div(kMaskSide * HeadRows<kHeadSize>::kPieces, Threads);
  const u32 heads = head_count(a);
  const bool is_tame = __syncthreads_and(are_keys_tame<Threads, smaller(kAhead, 8)>(
      Sequence(a, any_head / heads), any_head % heads / u32(heads_per_key(a)), tile, tile + 1));
  if (threadIdx.x == 0) is_known_tame(a, any_head, tile) = is_tame;
}

// Screens the first heads, and marks the others as unknown.
KERNEL(128, 4) start_screening(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  screen_for_others<128>(a, blockIdx.x / key_tiles(a), blockIdx.x % key_tiles(a));
  for (i64 i = gridDim.x + blockIdx.x * 128LL + threadIdx.x; i < all_heads(a) * key_tiles(a);
       i += gridDim.x * 128LL) {
    a.scratch[i] = false;
  }
}
#endif

// For a whole block, which has Queries queries and will skip none past the first `tiles` tiles.
template <int Threads, int Queries>
INLINE bool may_skip_tiles(const Sequence& s, u32 head, int first_query, int tiles) {
  const Args& a = s.a;
#if SHARES_SCREENING
  const u32 any_head = s.batch * head_count(a) + head;
  if (any_head + lookahead(a) < all_heads(a)) {
    const int blocks = ceil_div<i64>(query_count(a), Queries);
    for (int tile = first_query / Queries; tile < tiles; tile += blocks)
      screen_for_others<Threads>(a, any_head + lookahead(a), tile);
  }
#endif
  bool is_tame = !kScreensQueries || are_queries_tame<Threads>(s, head, first_query, Queries);
  // Each warp looks at 32 tiles at a time.
  for (int start = 0; start < tiles; start += 32) {
    const int tile = smaller<int>(start + threadIdx.x % 32, tiles - 1);
    bool is_hidden = false;
    EACH(row, ceil_div(Queries, kMaskSide)) {
      const int query = smaller(first_query + row * kMaskSide, s.queries - 1);
      is_hidden |= s.tile(head, query, tile * kMaskSide) == kHidden;
    }
#if SHARES_SCREENING
    is_hidden &= !is_known_tame(a, any_head, tile);
#endif
    if (const u32 unknown = __ballot_sync(~0u, is_hidden); unknown != 0) {
      is_tame &= are_keys_tame<Threads, Threads <= 256 ? 8 : 4>(
          s, head / u32(heads_per_key(a)), start + __ffs(unknown) - 1, start + 32 - __clz(unknown));
    }
  }
  return __syncthreads_and(is_tame);
}
#endif
