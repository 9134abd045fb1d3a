// A condition of the mask as bits, for a thread's rows of a tile. See codegen/mask_bits.cpp.

// It still compares alike with any position, and no difference wraps.
INLINE i64 moderate(i64 x) {
  constexpr i64 kLargest = 1LL << 60;
  return x < -kLargest ? -kLargest : smaller(x, kLargest);
}

// Of the keys i from 32 * word on, those with Slope * i < gap.
template <int Slope>
INLINE u32 keys_below(i64 gap, int word) {
  constexpr i64 kBeyondTile = 1 << 10;
  if constexpr (Slope < 0) return ~keys_below<1>(1 - gap, word);
  const int count = int(gap < 0 ? 0 : smaller(gap, kBeyondTile)) - 32 * word;
  return __funnelshift_lc(~0u, 0, count < 0 ? 0 : count);
}

template <int Rows, int Words>
INLINE void mask_bits(const Args& a, u32 batch, u32 head, const u32 (&queries)[Rows], u32 first,
                      u32 last, u32 (&bits)[Rows][Words]);

// The rows lie 8 apart.
template <int Rows, int Keys>
struct MaskBits {
  u32 words[Rows][ceil_div(Keys, 32)] = {};

  // For a whole warp, if kHasMaskBits.
  INLINE void find(const Sequence& s, u32 head, u32 first_query, u32 first_key) {
    u32 queries[Rows];
    EACH(h, Rows) queries[h] = s.shift + smaller<u32>(first_query + 8 * h, s.queries - 1);
    mask_bits(s.a, s.batch, head, queries, s.shift + first_key, s.shift + s.keys - 1, words);
    EACH(h, Rows)
      EACH(j, ceil_div(Keys, 32)) words[h][j] >>= threadIdx.x % 4 * 2;
  }
  // Those of this thread's pair among the keys from 8 * j on.
  INLINE Bit pair(int h, int j) const { return {words[h][j / 4], 1u << j % 4 * 8}; }
};
