// Types, vectorised loads and stores, and programmatic dependent launch, for every generated
// kernel. NVRTC sees no other header.

#define INLINE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
struct Half {
  u16 bits;
};
struct BFloat16 {
  u16 bits;
};
struct Boolean {
  u8 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T>
constexpr bool is_half = is_same<T, Half> || is_same<T, BFloat16>;

template <class T>
INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}
template <class T>
INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
INLINE T from_bits(u64 bits) {
  if constexpr (is_same<T, float>)
    return __uint_as_float(u32(bits));
  else if constexpr (is_same<T, double>)
    return __longlong_as_double(i64(bits));
  else if constexpr (is_half<T> || is_same<T, Boolean>)
    return {decltype(T::bits)(bits)};
  else
    return T(bits);
}

template <class T>
INLINE u64 to_bits(T x) {
  if constexpr (is_same<T, float>)
    return __float_as_uint(x);
  else if constexpr (is_same<T, double>)
    return __double_as_longlong(x);
  else if constexpr (is_half<T> || is_same<T, Boolean>)
    return x.bits;
  else
    return u64(x) & (~0ULL >> (64 - 8 * sizeof(T)));
}

// From memory's type to the registers', and back.
template <class T>
INLINE T widen(T x) {
  return x;
}
INLINE bool widen(Boolean x) { return x.bits != 0; }
INLINE float widen(BFloat16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

#if __CUDA_ARCH__ >= 800
template <class T>
INLINE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (is_same<T, Half>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// A NaN loses.
template <class T>
INLINE u32 max_of_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, Half>)
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
#else
// sm_75 converts one float16 at a time, and has no instruction for bfloat16.
template <class T>
INLINE u32 pack_pair(float low, float high) {
  if constexpr (is_same<T, Half>) {
    u32 pair;
    asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
    return pair;
  } else {
    const auto rounded = [](float x) -> u32 {
      const u32 bits = __float_as_uint(x);
      return x != x ? 0x7FFF0000 : bits + 0x7FFF + (bits >> 16 & 1);
    };
    return __byte_perm(rounded(low), rounded(high), 0x7632);
  }
}

template <class T>
INLINE u32 max_of_pairs(u32 a, u32 b) {
  return pack_pair<T>(fmaxf(widen(T{u16(a)}), widen(T{u16(b)})),
                      fmaxf(widen(T{u16(a >> 16)}), widen(T{u16(b >> 16)})));
}
#endif

// Adds zero times each of a pair to `zeros`, which stays 0 until one is not finite.
template <class T>
INLINE u32 note_non_finite(u32 pair, u32 zeros) {
  if constexpr (is_same<T, Half>) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(zeros) : "r"(pair), "r"(0));
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(zeros) : "r"(pair), "r"(0));
  } else {
    // Only an exponent of all ones carries into the sign's place.
    zeros |= (((pair & 0x7F807F80) + 0x00800080) >> 15 & 0x00010001) * 0x7FFF;
  }
  return zeros;
}

template <class T, class Wide>
INLINE T narrow(Wide x) {
  if constexpr (is_same<T, Wide>)
    return x;
  else if constexpr (is_half<T>)
    return {u16(pack_pair<T>(float(x), 0.f))};
  else if constexpr (is_same<T, Boolean>)
    return {u8(x != 0)};
  else
    return T(x);
}

// N elements that move as one access, or as several of 16 bytes.
template <class T, int N>
struct Packet {
  static constexpr int kBytes = sizeof(T) * N;
  u32 word[(kBytes + 3) / 4];

  INLINE auto operator[](int i) const {
    if constexpr (sizeof(T) == 8) {
      return from_bits<T>(word[2 * i] | u64(word[2 * i + 1]) << 32);
    } else if constexpr (is_same<T, Half>) {
      Half low, high;
      asm("mov.b32 {%0, %1}, %2;" : "=h"(low.bits), "=h"(high.bits) : "r"(word[i / 2]));
      return widen(i % 2 ? high : low);
    } else {
      return widen(from_bits<T>(word[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8)));
    }
  }
  // The last place of 2^23 is 1, which spares a slow conversion.
  INLINE float byte_as_float(int i) const {
    constexpr u32 kShift = is_same<T, i8> ? 128 : 0;
    const u32 bits = __byte_perm(word[i / 4] ^ kShift * 0x01010101, 0x4B000000, 0x7440 + i % 4);
    return __fsub_rn(__uint_as_float(bits), 0x1p23f + kShift);
  }
};

// Only what no kernel writes may take the read-only path, as launches overlap.
template <int N, bool IsConstant = false, class T>
INLINE Packet<T, N> load(const T* address) {
  const auto read = [](const auto* pointer) { return IsConstant ? __ldg(pointer) : *pointer; };
  Packet<T, N> packet;
  if constexpr (packet.kBytes >= 16) {
    EACH(i, packet.kBytes / 16) {
      const uint4 four = read(reinterpret_cast<const uint4*>(address) + i);
      packet.word[4 * i] = four.x, packet.word[4 * i + 1] = four.y;
      packet.word[4 * i + 2] = four.z, packet.word[4 * i + 3] = four.w;
    }
  } else if constexpr (packet.kBytes == 8) {
    const uint2 two = read(reinterpret_cast<const uint2*>(address));
    packet.word[0] = two.x, packet.word[1] = two.y;
  } else if constexpr (packet.kBytes == 4) {
    packet.word[0] = read(reinterpret_cast<const u32*>(address));
  } else if constexpr (packet.kBytes == 2) {
    packet.word[0] = read(reinterpret_cast<const u16*>(address));
  } else {
    packet.word[0] = read(reinterpret_cast<const u8*>(address));
  }
  return packet;
}

template <int N, bool IsConstant = false, class T>
INLINE Packet<T, N> load_if(bool exists, const T* address) {
  Packet<T, N> packet{};
  if (exists) packet = load<N, IsConstant>(address);
  return packet;
}

template <class T, class Wide, int N>
INLINE void store(T* address, const Wide (&values)[N]) {
  constexpr int kBytes = sizeof(T) * N;
  u32 word[(kBytes + 3) / 4] = {};
  if constexpr (is_half<T> && is_same<Wide, float> && N > 1) {
    EACH(i, N / 2) word[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
  } else {
    EACH(i, N) {
      const u64 bits = to_bits(narrow<T>(values[i]));
      word[i * sizeof(T) / 4] |= u32(bits) << (i * sizeof(T) % 4 * 8);
      if constexpr (sizeof(T) == 8) word[2 * i + 1] = u32(bits >> 32);
    }
  }
  if constexpr (kBytes >= 16) {
    EACH(i, kBytes / 16) {
      reinterpret_cast<uint4*>(address)[i] = {word[4 * i], word[4 * i + 1], word[4 * i + 2],
                                              word[4 * i + 3]};
    }
  } else if constexpr (kBytes == 8) {
    *reinterpret_cast<uint2*>(address) = {word[0], word[1]};
  } else if constexpr (kBytes == 4) {
    *reinterpret_cast<u32*>(address) = word[0];
  } else if constexpr (kBytes == 2) {
    *reinterpret_cast<u16*>(address) = u16(word[0]);
  } else {
    *reinterpret_cast<u8*>(address) = u8(word[0]);
  }
}

// As in weight_stream.hpp.
struct Lookahead {
  struct {
    const char* start;
    i64 bytes;
  } ranges[6];
  u32 blocks, is_late, streams, triggers_early;

  // One thread of each block calls it.
  INLINE void prefetch(bool late) const {
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x >= blocks || is_late != late) return;
#pragma unroll 1
    for (int i = 0; i < 6 && ranges[i].bytes > 0; ++i) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(ranges[i].start +
                                                                      blockIdx.x * ranges[i].bytes),
                   "r"(u32(ranges[i].bytes)));
    }
#endif
  }
};

// Programmatic dependent launch: a kernel may start while those before it still run. Until this
// call it touches only constants; the call also lets the next kernel start.
template <class Args>
INLINE void wait_for_inputs(const Args& a) {
#if __CUDA_ARCH__ >= 900
  if (a.lookahead.triggers_early) asm volatile("griddepcontrol.launch_dependents;");
  if (threadIdx.x == 0) a.lookahead.prefetch(false);
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
