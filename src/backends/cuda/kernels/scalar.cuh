// The scalar operations, as ir/scalar.hpp defines them. In `op`, floats round after each one. In
// `quick`, they may contract to fused multiply-adds, and use the hardware's approximate functions.

namespace op {

template <class T>
constexpr bool is_signed = T(-1) < T(0);

template <class To, class From>
INLINE To cast(From stored) {
  const auto x = widen(stored);
  if constexpr (is_same<To, bool>)
    return x != 0;
  else if constexpr (is_half<To>)
    return narrow<To>(float(x));
  else if constexpr (is_float<To> || !(is_float<From> || is_half<From>))
    return To(x);
  else if constexpr (is_same<To, u64>)
    return x != x ? 0 : __double2ull_rz(x);
  else if constexpr (is_same<From, double>)
    return To(x != x ? 0 : __double2ll_rz(x));
  else
    return To(x != x ? 0 : __float2ll_rz(x));
}
template <class To, class From>
INLINE To bitcast(From x) {
  return from_bits<To>(to_bits(x));
}

#define FLOAT_FUNCTION(name, function)                    \
  INLINE float name(float x) { return ::function##f(x); } \
  INLINE double name(double x) { return ::function(x); }
FLOAT_FUNCTION(floor, floor)
FLOAT_FUNCTION(ceil, ceil)
FLOAT_FUNCTION(round, rint)
FLOAT_FUNCTION(sqrt, sqrt)
FLOAT_FUNCTION(rsqrt, rsqrt)
FLOAT_FUNCTION(exp, exp)
FLOAT_FUNCTION(log, log)
FLOAT_FUNCTION(log1p, log1p)
FLOAT_FUNCTION(sin, sin)
FLOAT_FUNCTION(cos, cos)
FLOAT_FUNCTION(tan, tan)
FLOAT_FUNCTION(asin, asin)
FLOAT_FUNCTION(acos, acos)
FLOAT_FUNCTION(atan, atan)
FLOAT_FUNCTION(sinh, sinh)
FLOAT_FUNCTION(cosh, cosh)
FLOAT_FUNCTION(tanh, tanh)
FLOAT_FUNCTION(asinh, asinh)
FLOAT_FUNCTION(acosh, acosh)
FLOAT_FUNCTION(atanh, atanh)
FLOAT_FUNCTION(erf, erf)
FLOAT_FUNCTION(erfc, erfc)
FLOAT_FUNCTION(abs, fabs)

template <class T>
INLINE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}
template <class T>
INLINE T gelu(T x) {
  return T(0.5) * x * erfc(x * T(-0.70710678118654752));
}
template <class T>
INLINE T gelu_tanh(T x) {
  return x * sigmoid(x * (T(1.5957691216057308) + T(0.0713548162726002) * x * x));
}
template <class T>
INLINE bool is_nan(T x) {
  return x != x;
}

INLINE float add(float a, float b) { return __fadd_rn(a, b); }
INLINE float sub(float a, float b) { return __fsub_rn(a, b); }
INLINE float mul(float a, float b) { return __fmul_rn(a, b); }
INLINE double add(double a, double b) { return __dadd_rn(a, b); }
INLINE double sub(double a, double b) { return __dsub_rn(a, b); }
INLINE double mul(double a, double b) { return __dmul_rn(a, b); }
template <class T>
INLINE T add(T a, T b) {
  return T(u64(a) + u64(b));
}
template <class T>
INLINE T sub(T a, T b) {
  return T(u64(a) - u64(b));
}
template <class T>
INLINE T mul(T a, T b) {
  return T(u64(a) * u64(b));
}

// From sm_90 on, ptxas (12.8 to 13.3 at least) drops the negation of an operand when it merges two
// integer minima or maxima. So no choice between integers may look like one to the compiler.
template <class T>
INLINE T select(bool condition, T a, T b) {
  if constexpr (is_float<T> || is_same<T, bool>) {
    return condition ? a : b;
  } else {
    int mask = -int(condition);
    asm("" : "+r"(mask));
    return T((a & T(mask)) | (b & T(~mask)));
  }
}

template <class T>
INLINE T neg(T x) {
  if constexpr (is_float<T>)
    return -x;
  else
    return T(-u64(x));
}
template <class T>
INLINE T abs(T x) {
  return select(x < 0, neg(x), x);
}

template <class T>
INLINE T div(T a, T b) {
  if constexpr (is_float<T>)
    return a / b;
  else
    return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
}
template <class T>
INLINE T rem(T a, T b) {
  if constexpr (is_float<T>)
    return fmod(a, b);
  else
    return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T>
INLINE T pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    return ::pow(base, exponent);
  } else {
    if (exponent < 0) return base == T(-1) ? T(exponent % 2 == 0 ? 1 : -1) : T(base == 1);
    u64 result = 1;
    for (u64 factor = base; exponent != 0; exponent /= 2, factor *= factor) {
      if (exponent % 2 != 0) result *= factor;
    }
    return T(result);
  }
}

template <class T>
INLINE T min(T a, T b) {
  return select(a < b || a != a, a, b);
}
template <class T>
INLINE T max(T a, T b) {
  return select(a > b || a != a, a, b);
}
#if __CUDA_ARCH__ >= 800
INLINE float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
INLINE float min(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
INLINE float max(float a, float b) { return a != a || b != b ? a + b : fmaxf(a, b); }
#endif

INLINE bool bit_not(bool x) { return !x; }
template <class T>
INLINE T bit_not(T x) {
  return ~x;
}
template <class T>
INLINE T bit_and(T a, T b) {
  return a & b;
}
template <class T>
INLINE T bit_or(T a, T b) {
  return a | b;
}
template <class T>
INLINE T bit_xor(T a, T b) {
  return a ^ b;
}
template <class T>
INLINE T shift_left(T a, T b) {
  return b < 64 ? T(u64(a) << b) : T(0);
}
template <class T>
INLINE T shift_right(T a, T b) {
  return b < 64 ? T(u64(a) >> b) : T(0);
}
template <class T>
INLINE bool equal(T a, T b) {
  return a == b;
}
template <class T>
INLINE bool less(T a, T b) {
  return a < b;
}
template <class T>
INLINE bool less_equal(T a, T b) {
  return a <= b;
}

// The first fault is the cause of the others. The word is in the host's memory.
INLINE void report(int* fault, int code) {
  if (*static_cast<volatile int*>(fault) == 0) *fault = code;
}

INLINE i64 checked_index(i64 index, i64 extent, int* fault, int code) {
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  *fault = code;
  return 0;
}

// These take a thread's whole vector, so that one branch serves it.
template <class T, int N>
INLINE void checked_divisor(const T (&values)[N], int* fault, int code) {
  bool has_zero = false;
  EACH(v, N) has_zero |= values[v] == 0;
  if (has_zero) report(fault, code);
}

template <int N>
INLINE void checked_finite(const float (&values)[N], int* fault, int code) {
  float zero = 0;
  EACH(v, N) zero = fmaf(values[v], 0.f, zero);
  if (__builtin_expect(zero != 0, false)) report(fault, code);
}

// A branch would stall each vector of an epilogue, so the store is predicated. It may replace an
// earlier fault, but a finite value that overflows is never the effect of one.
template <bool IgnoresNegatives, int N>
INLINE void check_range(const float (&values)[N], float threshold, int* fault, int code) {
  bool overflows;
  if constexpr (IgnoresNegatives) {
    // The finite floats from the threshold up are one range of integers.
    u32 least = ~0u;
    EACH(v, N) least = smaller(least, __float_as_uint(values[v]) - __float_as_uint(threshold));
    overflows = least < 0x7F800000 - __float_as_uint(threshold);
  } else {
    // An infinity times zero is a NaN, which a maximum skips.
    float largest[2] = {};
    EACH(v, N) {
      const float size = fmaf(values[v], 0.f, fabsf(values[v]));
      largest[v % 2] = v < 2 ? size : fmaxf(largest[v % 2], size);
    }
    overflows = fmaxf(largest[0], largest[1]) >= threshold;
  }
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.u32 [%1], %2; }" ::"r"(u32(overflows)),
      "l"(fault), "r"(code));
}
template <bool IgnoresNegatives = false, int N>
INLINE void checked_float16(const float (&values)[N], int* fault, int code) {
  check_range<IgnoresNegatives>(values, 65520.f, fault, code);
}
template <bool IgnoresNegatives = false, int N>
INLINE void checked_bfloat16(const float (&values)[N], int* fault, int code) {
  check_range<IgnoresNegatives>(values, 0x1.FFp127f, fault, code);
}

}  // namespace op

// For float32 results that are about to be rounded to 16 bits, which hides their error.
namespace quick {

INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float add(float a, float b) { return a + b; }
INLINE float sub(float a, float b) { return a - b; }
INLINE float mul(float a, float b) { return a * b; }
INLINE float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float exp(float x) { return exp2(x * 1.44269504f); }
INLINE float sigmoid(float x) { return __fdividef(1.f, 1.f + exp(-x)); }
INLINE float gelu_tanh(float x) {
  const float half = 0.5f * x;
  return fmaf(half, tanh(x * fmaf(x * x, 0.0356774081f, 0.797884561f)), half);
}
// The polynomial is fitted so that the result is within 3e-5 of the erf form.
INLINE float gelu(float x) {
  const float half = 0.5f * x;
  const float square = fminf(x * x, 50.f);
  const float slope = fmaf(square, fmaf(square, -0.000351516787f, 0.037005646f), 0.797507884f);
  return fmaf(half, tanh(x * slope), half);
}

// Sines, or cosines, within 2e-7. One branch serves the vector, so that its lanes overlap.
template <bool IsCosine, int N>
INLINE void sines(float (&x)[N]) {
  constexpr float kLargestReduced = 1e5f, kRounder = 0x1.8p23f;
  float largest = 0;
  EACH(v, N) largest = fmaxf(largest, fabsf(x[v]));
  if (largest > kLargestReduced) {
#pragma unroll 1
    for (int turn = 0; turn < N; ++turn) {
      const float result = IsCosine ? cosf(x[0]) : sinf(x[0]);
      EACH(v, N - 1) x[v] = x[v + 1];
      x[N - 1] = result;
    }
    return;
  }
  EACH(v, N) {
    // Cody and Waite's reduction by the nearest zero, whose number gives the sign.
    const float rounded =
        IsCosine ? fmaf(x[v], 0.318309886f, 0.5f) + kRounder : fmaf(x[v], 0.318309886f, kRounder);
    const float zero = IsCosine ? rounded - kRounder - 0.5f : rounded - kRounder;
    float rest = fmaf(zero, -3.14159274f, x[v]);
    rest = fmaf(zero, 8.74227766e-8f, rest);
    const float square = rest * rest;
    const float factor =
        fmaf(square,
             fmaf(square, fmaf(square, fmaf(square, 2.6019e-6f, -1.9807419e-4f), 8.3330255e-3f),
                  -0.16666657f),
             1.f);
    x[v] = __uint_as_float(__float_as_uint(rest * factor) ^ __float_as_uint(rounded) << 31);
  }
}

}  // namespace quick
