// Microkernels for direct depthwise convolutions and pools: vectors along the channels, and a
// register tile of four pixels by two vectors, or of a window that slides over seven or eight
// pixels.

#include <algorithm>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/window_kernels.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

// How a kernel reads its input and writes its results.
struct FloatElements {
  using Input = float;

  explicit FloatElements(const WindowRun& /*run*/) {}
  static HWY_INLINE Floats load(const Input* at, auto lanes) { return lanes.load(at); }
  static HWY_INLINE void store(Floats total, const Destination& to, std::int64_t pixel,
                               std::int64_t channel, auto lanes) {
    deliver(total, to, pixel, channel, lanes);
  }
};

// A byte in the low bits of 2^23 is that much more than 2^23, so one subtraction converts it and
// takes its zero point.
class ByteElements {
 public:
  using Input = std::uint8_t;

  HWY_INLINE explicit ByteElements(const WindowRun& run)
      : bits_(splat(0x1p23F + (run.is_signed ? 128.0F : 0.0F))),
        zero_(hn::Add(bits_, splat(static_cast<float>(run.zero_point)))) {}

  HWY_INLINE Floats load(const Input* at, auto lanes) const {
    const auto bytes = lanes.load(hn::Rebind<Input, decltype(kFloats)>(), at);
    return hn::Sub(hn::Xor(hn::BitCast(kFloats, hn::PromoteTo(kIntegers, bytes)), bits_), zero_);
  }

  static HWY_INLINE void store(Floats total, const Destination& to, std::int64_t pixel,
                               std::int64_t channel, auto lanes) {
    lanes.store(hn::BitCast(kFloats, hn::ConvertInRangeTo(kIntegers, total)),
                to.data + pixel * to.stride + channel);
  }

 private:
  Floats bits_;
  Floats zero_;
};

template <WindowKind kKind>
using ElementsOf =
    std::conditional_t<kKind == WindowKind::byte_depthwise, ByteElements, FloatElements>;

template <class Elements>
HWY_INLINE const typename Elements::Input* input_of(const WindowRun& run) {
  return reinterpret_cast<const typename Elements::Input*>(run.input);
}

// Fetches one block's share of what the blocks at a later `pixel` will be the first to touch: their
// results, and the input under their last `taps`.
template <class Elements>
HWY_INLINE void prefetch_ahead(const WindowRun& run, std::int64_t pixel, std::int64_t first,
                               std::int64_t count, std::int64_t taps = 1) {
  // Bytes are few, and their results stay in cache.
  if constexpr (std::is_same_v<Elements, ByteElements>) return;
  for (std::int64_t i = first; i < first + count; i += kLineFloats) {
    __builtin_prefetch(run.result.data + pixel * run.result.stride + i);
  }
  const std::int64_t spread = run.pixel_step > run.tap_step ? 2 : 1;
  for (std::int64_t tap = std::max<std::int64_t>(run.tap_count - taps, 0); tap < run.tap_count;
       ++tap) {
    const auto* input = input_of<Elements>(run) + (run.taps[tap].input + pixel * run.pixel_step);
    for (std::int64_t i = first * spread; i < (first + count) * spread; i += kLineFloats)
      __builtin_prefetch(input + i);
  }
}

// Computes kPixels by kVectors of the run's results, in registers.
template <WindowKind kKind, int kPixels, int kVectors, class Lanes>
HWY_INLINE void fold_block(const WindowRun& run, std::int64_t pixel, std::int64_t channel,
                           Lanes lanes) {
  using Elements = ElementsOf<kKind>;
  constexpr int kCount = kPixels * kVectors;
  const Elements elements(run);
  std::array<Floats, kCount> totals;
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    totals[i] = run.bias != nullptr ? lanes.load(run.bias + channel + i % kVectors * kLanes)
                                    : splat(kKind == WindowKind::max ? -kInfinity : 0);
  }
  const std::int64_t first = pixel * run.pixel_step + channel;
  if constexpr (kPixels > 1)
    prefetch_ahead<Elements>(run, pixel + 2 * kPixels, channel * kPixels, kCount * kLanes);
  for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
    const auto* input = input_of<Elements>(run) + (tap->input + first);
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      const std::int64_t lane = i % kVectors * kLanes;
      const Floats x = elements.load(input + i / kVectors * run.pixel_step + lane, lanes);
      if constexpr (kKind == WindowKind::depthwise || kKind == WindowKind::byte_depthwise) {
        totals[i] =
            hn::MulAdd(x, lanes.load(run.weights + tap->weights + channel + lane), totals[i]);
      } else {
        totals[i] = kKind == WindowKind::max ? max_or_nan(totals[i], x) : hn::Add(totals[i], x);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kKind == WindowKind::average) totals[i] = hn::Div(totals[i], splat(run.divisor));
    Elements::store(totals[i], run.result, pixel + i / kVectors, channel + i % kVectors * kLanes,
                    lanes);
  }
}

template <WindowKind kKind, int kPixels, int kVectors>
HWY_INLINE void fold_pixels(const WindowRun& run, std::int64_t pixel) {
  std::int64_t channel = 0;
  for (; channel + kVectors * kLanes <= run.channels; channel += kVectors * kLanes) {
    fold_block<kKind, kPixels, kVectors>(run, pixel, channel, Whole{});
  }
  for (; channel + kLanes <= run.channels; channel += kLanes) {
    fold_block<kKind, kPixels, 1>(run, pixel, channel, Whole{});
  }
  if (channel < run.channels) {
    fold_block<kKind, kPixels, 1>(run, pixel, channel, Part{run.channels - channel});
  }
}

template <WindowKind kKind>
void fold_run(const WindowRun& shared) {
  const WindowRun run = shared;  // Vector stores may alias anything but a local copy.
  std::int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) fold_pixels<kKind, 4, 2>(run, pixel);
  for (; pixel < run.pixels; ++pixel) fold_pixels<kKind, 1, 4>(run, pixel);
}

template <class Byte>
void pool_as(const WindowRun& shared, Byte* result) {
  const WindowRun run = shared;
  const hn::ScalableTag<Byte> tag;
  const std::int64_t width = hn::MaxLanes(tag);
  const auto* input = reinterpret_cast<const Byte*>(run.input);
  const auto pool = [&](std::int64_t pixel, std::int64_t channel, auto lanes) HWY_ATTR {
    auto most = hn::Set(tag, std::numeric_limits<Byte>::lowest());
    const std::int64_t first = pixel * run.pixel_step + channel;
    for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap)
      most = hn::Max(most, lanes.load(tag, input + (tap->input + first)));
    lanes.store(most, tag, result + pixel * run.channels + channel);
  };
  for (std::int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    if (run.channels < width) pool(pixel, 0, Part{run.channels});
    // The last vector overlaps the one before it.
    for (std::int64_t channel = 0; channel < run.channels && run.channels >= width;
         channel += width)
      pool(pixel, std::min(channel, run.channels - width), Whole{});
  }
}

void pool_any_bytes(const WindowRun& run, std::byte* result) {
  if (run.is_signed) return pool_as(run, reinterpret_cast<std::int8_t*>(result));
  pool_as(run, reinterpret_cast<std::uint8_t*>(result));
}

// The sides of most images in a network are a multiple of this or of 8.
constexpr int kSlidingPixels = 7;

// Of a window's row, so many taps at either end can lie in a usual padding.
constexpr int margin_of(int taps) { return taps / 2; }

// Adds kTaps adjacent taps to each pixel's total. Their inputs start `at` and their weights at
// `own`. Only kUnsure inputs at either end may be outside [first, end).
template <class Elements, int kTaps, int kStride, int kUnsure, std::size_t kPixels, class Lanes>
HWY_INLINE void slide_taps(const WindowRun& run, const typename Elements::Input* at,
                           const float* own, std::int64_t first, std::int64_t end,
                           std::array<Floats, kPixels>& totals, Lanes lanes) {
  constexpr int kReach = (kPixels - 1) * kStride + kTaps;
  const Elements elements(run);
  std::array<Floats, kTaps> weights;
#pragma GCC unroll 7
  for (int k = 0; k < kTaps; ++k) weights[k] = lanes.load(own + k * run.channels);
#pragma GCC unroll 21
  for (int i = 0; i < kReach; ++i, at += run.tap_step) {
    // Otherwise GCC keeps each multiple of the step, and runs out of registers.
    asm("" : "+r"(at));
    if ((i < kUnsure && i < first) || (i >= kReach - kUnsure && i >= end)) continue;
    const Floats x = elements.load(at, lanes);
#pragma GCC unroll 7
    for (int k = i % kStride; k < kTaps; k += kStride) {
      if (const int pixel = (i - k) / kStride; k <= i && pixel < int{kPixels})
        totals[pixel] = hn::MulAdd(x, weights[k], totals[pixel]);
    }
  }
}

// A row of any other length goes in pieces.
constexpr int kAnyTaps = 0;
constexpr int kPieceTaps = 4;

// A usual block has all its pixels, and no inputs outside but those in its margins.
template <class Elements, int kTaps, int kStride, int kPixels, bool kIsUsual, class Lanes>
HWY_INLINE void slide_block(const WindowRun& run, std::int64_t pixel, std::int64_t channel,
                            std::int64_t first, std::int64_t end, Lanes lanes) {
  constexpr int kUnsure = kIsUsual ? margin_of(kTaps) : std::numeric_limits<short>::max();
  std::array<Floats, kPixels> totals;
  const Floats bias = run.bias != nullptr ? lanes.load(run.bias + channel) : splat(0);
#pragma GCC unroll 8
  for (Floats& total : totals) total = bias;
  const auto* input = input_of<Elements>(run) + pixel * run.pixel_step + channel;
  for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
    const auto* at = input + tap->input;
    const float* weights = run.weights + tap->weights + channel;
    if constexpr (kTaps != kAnyTaps) {
      slide_taps<Elements, kTaps, kStride, kUnsure>(run, at, weights, first, end, totals, lanes);
    } else {
      std::int64_t k = 0;
      for (; k + kPieceTaps <= run.taps_across; k += kPieceTaps) {
        slide_taps<Elements, kPieceTaps, kStride, kUnsure>(run, at + k * run.tap_step,
                                                           weights + k * run.channels, first - k,
                                                           end - k, totals, lanes);
      }
      for (; k < run.taps_across; ++k) {
        slide_taps<Elements, 1, kStride, kUnsure>(run, at + k * run.tap_step,
                                                  weights + k * run.channels, first - k, end - k,
                                                  totals, lanes);
      }
    }
  }
  Destination to = run.result.at(pixel, channel);
  if (to.residual != nullptr) {
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) {
      if (kIsUsual || pixel + i < run.pixels)
        totals[i] = hn::Add(totals[i], lanes.load(to.residual + i * to.residual_stride));
    }
  }
  to.residual = nullptr;
#pragma GCC unroll 8
  for (int i = 0; i < kPixels; ++i, to.data += to.stride) {
    asm("" : "+r"(to.data));
    if (kIsUsual || pixel + i < run.pixels) Elements::store(totals[i], to, 0, 0, lanes);
  }
}

template <class Elements, int kTaps, int kStride, int kPixels>
HWY_FLATTEN void slide_by(const WindowRun& shared, std::int64_t first, std::int64_t end) {
  const WindowRun run = shared;
  for (std::int64_t pixel = 0; pixel < run.pixels; pixel += kPixels) {
    const std::int64_t own_first = first - pixel * kStride;
    const std::int64_t own_end = end - pixel * kStride;
    const bool is_usual = own_first <= margin_of(kTaps) &&
                          own_end + margin_of(kTaps) >= (kPixels - 1) * kStride + run.taps_across &&
                          pixel + kPixels <= run.pixels;
    std::int64_t channel = 0;
    for (; channel + kLanes <= run.channels; channel += kLanes) {
      prefetch_ahead<Elements>(run, pixel + 2 * kPixels, channel * kPixels, kPixels * kLanes,
                               kStride);
      if (is_usual) {
        slide_block<Elements, kTaps, kStride, kPixels, true>(run, pixel, channel, own_first,
                                                             own_end, Whole{});
      } else {
        slide_block<Elements, kTaps, kStride, kPixels, false>(run, pixel, channel, own_first,
                                                              own_end, Whole{});
      }
    }
    if (channel < run.channels) {
      slide_block<Elements, kTaps, kStride, kPixels, false>(run, pixel, channel, own_first, own_end,
                                                            Part{run.channels - channel});
    }
  }
}

template <class Elements, int kTaps, int kStride>
void slide(const WindowRun& run, std::int64_t first, std::int64_t end) {
  (run.pixels % kSlidingPixels == 0
       ? slide_by<Elements, kTaps, kStride, kSlidingPixels>
       : slide_by<Elements, kTaps, kStride, kSlidingPixels + 1>)(run, first, end);
}

template <class Elements>
SlidingKernel sliding_for(std::int64_t taps, std::int64_t stride) {
  if (stride > 2) return nullptr;
  switch (taps) {
    case 3: return stride == 1 ? slide<Elements, 3, 1> : slide<Elements, 3, 2>;
    case 5: return stride == 1 ? slide<Elements, 5, 1> : slide<Elements, 5, 2>;
    case 7: return stride == 1 ? slide<Elements, 7, 1> : slide<Elements, 7, 2>;
    default: return stride == 1 && taps >= kPieceTaps ? slide<Elements, kAnyTaps, 1> : nullptr;
  }
}

SlidingKernel find_sliding(WindowKind kind, std::int64_t taps, std::int64_t stride) {
  return kind == WindowKind::byte_depthwise ? sliding_for<ByteElements>(taps, stride)
                                            : sliding_for<FloatElements>(taps, stride);
}

WindowKernel find_window(WindowKind kind) {
  switch (kind) {
    case WindowKind::depthwise: return fold_run<WindowKind::depthwise>;
    case WindowKind::byte_depthwise: return fold_run<WindowKind::byte_depthwise>;
    case WindowKind::max: return fold_run<WindowKind::max>;
    default: return fold_run<WindowKind::average>;
  }
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_window);
HWY_EXPORT(find_sliding);
HWY_EXPORT(pool_any_bytes);

void pool_bytes(const WindowRun& run, std::byte* result) {
  HWY_DYNAMIC_DISPATCH(pool_any_bytes)(run, result);
}

SlidingKernel sliding_kernel(WindowKind kind, std::int64_t taps, std::int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_sliding)(kind, taps, stride);
}

WindowKernel window_kernel(WindowKind kind) { return HWY_DYNAMIC_DISPATCH(find_window)(kind); }

}  // namespace tinforge::cpu
#endif
