// Masking and block-sparse tile skipping, for both attention kernels. A masked-out tile is skipped
// only after its keys and values are screened, so that a NaN or a huge value in it still counts.

INLINE float masked(float score, float mask) {
  const u32 bits = __float_as_uint(mask);
  return kMaskSelects && (bits & 1) != 0 ? __uint_as_float(bits - 1) : fmaf(score, kScale, mask);
}

// For weights and factors, which are never negative.
INLINE float unless_nan(float x) { return kZeroesNanRows ? fmaxf(x, 0.f) : x; }

#if HAS_MASK_TILES
// A hidden tile may be skipped only if it is tame (see MaskTile), so its keys and values are
// screened first: read, but not multiplied.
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
INLINE bool are_tame(First first, Second second, int rows) {
  constexpr int kPieces = First::kPieces > Second::kPieces ? First::kPieces : Second::kPieces;
  u32 wild = 0;
#pragma unroll 1
  for (int start = threadIdx.x; start < rows * kPieces; start += Ahead * Threads) {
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
INLINE bool are_keys_tame(const Args& a, i64 batch, u32 head, int first_tile, int end_tile) {
  const u32 key_head = head / u32(heads_per_key(a));
  const i64 first = i64(first_tile) * kMaskSide;
  return are_tame<Threads, Ahead>(
      HeadRows<kHeadSize>{
          a.in1 + batch * k_stride0(a) + first * k_stride1(a) + key_head * k_stride2(a),
          k_stride1(a)},
      HeadRows<kValueHeadSize>{
          a.in2 + batch * v_stride0(a) + first * v_stride1(a) + key_head * v_stride2(a),
          v_stride1(a)},
      int(smaller(i64(end_tile) * kMaskSide, key_count(a)) - first));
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
      a, any_head / heads, any_head % heads, tile, tile + 1));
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
INLINE bool may_skip_tiles(const Args& a, i64 batch, u32 head, i64 first_query, int tiles) {
  const int queries = smaller<i64>(Queries, query_count(a) - first_query);
#if SHARES_SCREENING
  const u32 any_head = batch * head_count(a) + head;
  if (any_head + lookahead(a) < all_heads(a)) {
    const int blocks = ceil_div<i64>(query_count(a), Queries);
    for (int tile = first_query / Queries; tile < tiles; tile += blocks)
      screen_for_others<Threads>(a, any_head + lookahead(a), tile);
  }
#endif
  bool is_tame = true;
  // In float16, a query that is not tame makes a NaN of any row whose mask only adds.
  if constexpr (kMaskSelects || !is_same<Element, Half>) {
    const HeadRows<kHeadSize> rows{
        a.in0 + batch * q_stride0(a) + first_query * q_stride1(a) + head * q_stride2(a),
        q_stride1(a)};
    is_tame = are_tame<Threads, 4>(rows, HeadRows<0>{}, queries);
  }
  // Each warp looks at 32 tiles at a time.
  for (int start = 0; start < tiles; start += 32) {
    const int tile = smaller<int>(start + threadIdx.x % 32, tiles - 1);
    bool is_hidden = false;
    EACH(row, ceil_div(Queries, kMaskSide)) {
      const i64 query = first_query + smaller(row * kMaskSide, queries - 1);
      is_hidden |= a.in4[batch * tiles_stride0(a) + head * tiles_stride1(a) +
                         query / kMaskSide * tiles_stride2(a) + tile] == kHidden;
    }
#if SHARES_SCREENING
    is_hidden &= !is_known_tame(a, any_head, tile);
#endif
    if (const u32 unknown = __ballot_sync(~0u, is_hidden); unknown != 0) {
      is_tame &= are_keys_tame<Threads, Threads <= 256 ? 8 : 4>(
          a, batch, head, start + __ffs(unknown) - 1, start + 32 - __clz(unknown));
    }
  }
  return __syncthreads_and(is_tame);
}
#endif
