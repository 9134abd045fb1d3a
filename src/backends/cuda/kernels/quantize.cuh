// Saturating conversions from float to int8, uint8 and float8, on the packing `cvt` instructions.
// Each quantiser turns four floats into one word.

template <class Byte, bool Rounds>
struct IntegerQuantizer {
  static INLINE int whole(float x) { return Rounds ? __float2int_rn(x) : __float2int_rz(x); }
  static INLINE u32 push(u32 word, float low, float high) {
#define PACK(type)                                    \
  asm("cvt.pack.sat." type ".s32.b32 %0, %1, %2, %0;" \
      : "+r"(word)                                    \
      : "r"(whole(high)), "r"(whole(low)))
    if constexpr (is_same<Byte, u8>)
      PACK("u8");
    else
      PACK("s8");
    return word;
  }
  static INLINE u32 of(float x, float y, float z, float w) { return push(push(0, z, w), x, y); }
};

struct Float8Quantizer {
  static INLINE u32 pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
    u16 bits;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
    return bits;
#else
    const auto one = [](float x) -> u32 {
      const float size = fminf(fabsf(x), 448.f);
      const u32 bits = __float_as_uint(size);
      const u32 code = size < 0x1p-6f ? __float_as_uint(__fadd_rn(size, 0x1p14f)) & 15
                                      : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
      return x != x ? 0x7f : code | __float_as_uint(x) >> 31 << 7;
    };
    return one(low) | one(high) << 8;
#endif
  }
  static INLINE u32 of(float x, float y, float z, float w) {
    return __byte_perm(pair(x, y), pair(z, w), 0x5410);
  }
};

template <class Quantizer, class Byte, int N>
INLINE void store_quantized(Byte* address, const float (&values)[N]) {
  u32 words[N / 4];
  EACH(i, N / 4)
    words[i] =
        Quantizer::of(values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]);
  store(reinterpret_cast<u32*>(address), words);
}

namespace op {

INLINE u8 to_float8(float x) { return u8(Float8Quantizer::pair(x, 0.f)); }
// Its fields are those of a float16 that is 256 times smaller.
INLINE float from_float8(u8 bits) {
  const u32 code = bits & 0x7f;
  return 256.f * widen(Half{u16((code == 0x7f ? 0x7e00 : code << 7) | (bits & 0x80) << 8)});
}

}  // namespace op
