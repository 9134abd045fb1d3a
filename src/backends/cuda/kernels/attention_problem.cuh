// What all attention kernels share: a sequence's extents, and how a mask meets a score.

#define MINUS_INFINITY __uint_as_float(0xFF800000)
constexpr float kLog2E = 1.44269504f;

// A load that the compiler may share, and lift out of the loop over keys.
template <int N, bool IsConstant, class T>
INLINE Packet<T, N> load_steady_if(bool exists, const T* address) {
  Packet<T, N> packet{};
  u32(&word)[sizeof packet.word / 4] = packet.word;
  if (!exists) return packet;
  if constexpr (packet.kBytes == 16)
    asm("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];"
        : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
        : "l"(address));
  else if constexpr (packet.kBytes == 8)
    asm("ld.global.v2.u32 {%0,%1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(address));
  else if constexpr (packet.kBytes == 4)
    asm("ld.global.u32 %0, [%1];" : "=r"(word[0]) : "l"(address));
  else if constexpr (packet.kBytes == 2)
    asm("ld.global.u16 %0, [%1];" : "=r"(word[0]) : "l"(address));
  else
    asm("ld.global.u8 %0, [%1];" : "=r"(word[0]) : "l"(address));
  return packet;
}

// A choice that does not become a branch, behind which each score's loads would wait in turn.
INLINE float select_steady(u32 condition, float a, float b) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %0, %1, p; }"
      : "+f"(a)
      : "f"(b), "r"(condition));
  return a;
}

// An even key in parts, so that the compiler sees what a thread's keys have in common. With
// kHasWholeTiles, `first` starts a tile and `step` is a constant multiple of 8.
struct Key {
  u32 first, step, lane;
  INLINE u32 whole() const { return first + step + lane; }
};

// Where MaskBits has a key's condition. The next key's is one bit higher.
struct Bit {
  u32 word, place;
};

// These two are generated from the mask, the second if kHasPairedMask.
INLINE float mask_one(const Args& a, u32 batch, u32 head, u32 query, u32 key, Bit bit);
INLINE float2 mask_two(const Args& a, u32 batch, u32 head, u32 query, Key key, Bit bit);

INLINE float masked(float score, float mask) {
  if constexpr (kSoftcap != 0) {
    const float x = score * (kScale / kSoftcap);
    // The hardware's tanh is too rough for a result that is then multiplied by the cap, and
    // this form is for a huge cap.
    score = is_half<Element> && kSoftcap <= 1024
                ? 1.f - __fdividef(2.f, quick::exp2(x * (2 * kLog2E)) + 1.f)
                : tanhf(x);
  }
  const u32 bits = __float_as_uint(mask);
  return kMaskSelects && (bits & 1) != 0 ? __uint_as_float(bits - 1)
                                         : fmaf(score, kSoftcap != 0 ? kSoftcap : kScale, mask);
}

// The total of a row's weights is 0 if all its scores are -inf.
INLINE bool gives_zeros(float total, int keys) {
  return keys == 0 || (kZeroesHiddenRows && total == 0) || (kZeroesNanRows && !(total > 0));
}
// For weights and factors, which are never negative.
INLINE float unless_nan(float x) { return kZeroesNanRows ? fmaxf(x, 0.f) : x; }
// Subtracting a maximum of -inf would turn masked scores into NaN.
INLINE float finite_or_zero(float x) { return x == MINUS_INFINITY ? 0.f : x; }

// One entry of the batch. Packed tokens start at `first_row` of q, k and v, and at `shift` in the
// mask. It reads the inputs.
struct Sequence {
  const Args& a;
  u32 batch;
  int queries = query_count(a), keys = key_count(a), shift = 0;
  i64 first_row = 0;

  INLINE Sequence(const Args& args, u32 index) : a(args), batch(index) {
    if constexpr (kHasLengths) keys = extents(a)[batch];
    if constexpr (kIsPacked) {
      first_row = extents(a)[3 * i64(batch)];
      shift = extents(a)[3 * i64(batch) + 1];
      queries = keys = extents(a)[3 * i64(batch) + 2];
    }
  }

  INLINE const Element* q(u32 head) const {
    return a.in0 + batch * q_stride0(a) + first_row * q_stride1(a) + head * q_stride2(a);
  }
  INLINE const Element* k(u32 key_head) const {
    return a.in1 + batch * k_stride0(a) + first_row * k_stride1(a) + key_head * k_stride2(a);
  }
  INLINE const Element* v(u32 key_head) const {
    return a.in2 + batch * v_stride0(a) + first_row * v_stride1(a) + key_head * v_stride2(a);
  }
  INLINE i64 result_row(u32 head, int query) const {
    return ((kIsPacked ? first_row : batch * query_count(a)) + query) * head_count(a) + head;
  }

  // Positions past the ends read the last ones.
  INLINE float mask(u32 head, u32 query, u32 key, Bit bit = {}) const {
    return mask_one(a, batch, head, shift + smaller<u32>(query, queries - 1),
                    shift + (kHasWholeTiles ? key : smaller<u32>(key, keys - 1)), bit);
  }
  INLINE float2 mask_pair(u32 head, u32 query, Key key, Bit bit) const {
    if constexpr (!kHasPairedMask)
      return {mask(head, query, key.whole(), bit),
              mask(head, query, key.whole() + 1, {bit.word, bit.place << 1})};
    if constexpr (!kHasWholeTiles) key = {smaller<u32>(key.whole(), key_count(a) - 2), 0, 0};
    return mask_two(a, batch, head, smaller<u32>(query, queries - 1), key, bit);
  }
  INLINE float masked_at(u32 key, float score, float mask) const {
    if constexpr (kHasWholeTiles) return masked(score, mask);
    return select_steady(key < keys, masked(score, mask), MINUS_INFINITY);
  }
  // For a thread's fragment of the scores from key `first` on. `mask_at` gives a pair of the mask.
  template <int N, class MaskAt>
  INLINE void apply_mask(float (&scores)[N], int first, MaskAt mask_at) const {
    EACH(j, N / 4)
      EACH(h, 2) {
        const float2 pair = mask_at(h, j);
        float* two = &scores[4 * j + 2 * h];
        two[0] = masked(two[0], pair.x), two[1] = masked(two[1], pair.y);
      }
    if (kHasWholeTiles || first + 2 * N <= keys) return;
    const int left = keys - first - threadIdx.x % 4 * 2;
    EACH(i, N) scores[i] = i / 4 * 8 + i % 2 < left ? scores[i] : MINUS_INFINITY;
  }

#if HAS_MASK_TILES
  INLINE u8 tile(u32 head, u32 query, u32 key) const {
    return mask_tiles(a)[batch * tiles_stride0(a) + head * tiles_stride1(a) +
                         query / kMaskSide * tiles_stride2(a) + key / kMaskSide];
  }
#endif
};
