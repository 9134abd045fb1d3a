// Highway includes this once for each instruction set, so its guard toggles.
#if defined(TINFORGE_CPU_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TINFORGE_CPU_VECTOR_INL
#undef TINFORGE_CPU_VECTOR_INL
#else
#define TINFORGE_CPU_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
using Floats = hn::Vec<hn::ScalableTag<float>>;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);
/// A strip's accumulators, one row of the right operand and one element of the left fill the
/// registers.
inline constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;
inline constexpr int kLineFloats = 16;  ///< In a cache line.
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

/// A whole vector, or with `Part` only its first lanes.
struct Whole {
  static HWY_INLINE Floats load(const float* source) { return hn::LoadU(kFloats, source); }
  static HWY_INLINE void store(Floats value, float* target) { hn::StoreU(value, kFloats, target); }
  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> load(Tag tag, const hn::TFromD<Tag>* source) {
    return hn::LoadU(tag, source);
  }
  template <class Tag>
  static HWY_INLINE void store(hn::Vec<Tag> value, Tag tag, hn::TFromD<Tag>* target) {
    hn::StoreU(value, tag, target);
  }
  static HWY_INLINE Floats used_or(float /*rest*/, Floats value) { return value; }
};

struct Part {
  std::int64_t count;

  HWY_INLINE Floats load(const float* source) const { return hn::LoadN(kFloats, source, count); }
  HWY_INLINE Floats load_or(float rest, const float* source) const {
    return hn::LoadNOr(splat(rest), kFloats, source, count);
  }
  HWY_INLINE void store(Floats value, float* target) const {
    hn::StoreN(value, kFloats, target, count);
  }
  template <class Tag>
  HWY_INLINE hn::Vec<Tag> load(Tag tag, const hn::TFromD<Tag>* source) const {
    return hn::LoadN(tag, source, count);
  }
  template <class Tag>
  HWY_INLINE void store(hn::Vec<Tag> value, Tag tag, hn::TFromD<Tag>* target) const {
    hn::StoreN(value, tag, target, count);
  }
  HWY_INLINE Floats used_or(float rest, Floats value) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), value, splat(rest));
  }
};

// x86's minimum and maximum give their second operand if either is NaN, which these rely on.
HWY_INLINE Floats max_or_nan(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b));
}
HWY_INLINE Floats min_or_nan(Floats a, Floats b) {
  return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b));
}
HWY_INLINE Floats clamp(Floats x, float low, float high) {
  return hn::Min(splat(high), hn::Max(splat(low), x));
}

/// int32 whose low byte is the cast of `x` to a byte. From 2^31 on that is 0, as is the low byte of
/// x86's result there and for NaN. From 2^63 on, a cast saturates.
HWY_INLINE auto with_low_byte_of(Floats x) {
  return hn::ConvertInRangeTo(kIntegers, hn::IfThenElse(hn::Ge(x, splat(0x1p63F)), splat(-1), x));
}

/// Stores at (row, column) as the Destination asks.
template <class Lanes>
HWY_INLINE void deliver(Floats value, const Destination& to, std::int64_t row, std::int64_t column,
                        Lanes lanes) {
  if (to.residual != nullptr) {
    value = hn::Add(value, lanes.load(to.residual + row * to.residual_stride + column));
  }
  lanes.store(clamp(value, to.low, to.high), to.data + row * to.stride + column);
}

/// The coefficients ascend from the constant term.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// 2^x for x in [-125, 125] or NaN, by a minimax fit with a relative error of 1e-7.
HWY_INLINE Floats small_power_of_two(Floats x) {
  // Adding this rounds to an integer, which the low bits then hold with the exponent's bias.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats shifted = hn::Add(x, rounder);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, rounder));
  const hn::RebindToUnsigned<decltype(kFloats)> bits;
  const Floats whole = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::Mul(whole, polynomial(fraction, 1.0F, 0.693146978F, 0.24022242F, 0.0555073377F,
                                   0.0096715204F, 0.00132647461F));
}

/// By Cody and Waite's reduction, for a NaN or up to this magnitude.
inline constexpr float kModerateExponent = 87;
HWY_INLINE Floats moderate_exp(Floats x) {
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Floats turns = hn::Sub(shifted, rounder);
  const Floats rest =
      hn::MulAdd(turns, splat(2.12194440e-4F), hn::NegMulAdd(turns, splat(0.693359375F), x));
  const hn::RebindToUnsigned<decltype(kFloats)> bits;
  return hn::Mul(hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted))),
                 polynomial(rest, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.0416683890F,
                            0.00836871006F, 0.00138146128F));
}

/// exp(-x), for a sigmoid. Its error grows with x, as the argument of the power is rounded.
inline constexpr float kModerateLogit = 16;
HWY_INLINE Floats moderate_odds(Floats x) {
  return small_power_of_two(hn::Mul(x, splat(-std::numbers::log2e_v<float>)));
}

}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
