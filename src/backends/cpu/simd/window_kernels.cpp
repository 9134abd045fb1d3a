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

// Fetches one block's share of what the blocks at a later `pixel` will be the first to touch: their
// results, and the input under their last `taps`.
HWY_INLINE void prefetch_ahead(const WindowRun& run, std::int64_t pixel, std::int64_t first,
                               std::int64_t count, std::int64_t taps = 1) {
  for (std::int64_t i = first; i < first + count; i += kLineFloats) {
    __builtin_prefetch(run.result.data + pixel * run.result.stride + i);
  }
  const std::int64_t spread = run.pixel_step > run.tap_step ? 2 : 1;
  for (std::int64_t tap = std::max<std::int64_t>(run.tap_count - taps, 0); tap < run.tap_count;
       ++tap) {
    const float* input = run.input + (run.taps[tap].input + pixel * run.pixel_step);
    for (std::int64_t i = first * spread; i < (first + count) * spread; i += kLineFloats)
      __builtin_prefetch(input + i);
  }
}

// Computes kPixels by kVectors of the run's results, in registers.
template <WindowKind kKind, int kPixels, int kVectors, class Lanes>
HWY_INLINE void fold_block(const WindowRun& run, std::int64_t pixel, std::int64_t channel,
                           Lanes lanes) {
  constexpr int kCount = kPixels * kVectors;
  std::array<Floats, kCount> totals;
#pragma GCC unroll 8
  for (int i = 0; i < kCount; ++i) {
    totals[i] = run.bias != nullptr ? lanes.load(run.bias + channel + i % kVectors * kLanes)
                                    : splat(kKind == WindowKind::max ? -kInfinity : 0);
  }
  const std::int64_t first = pixel * run.pixel_step + channel;
  if constexpr (kPixels > 1)
    prefetch_ahead(run, pixel + 2 * kPixels, channel * kPixels, kCount * kLanes);
  for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
    const float* input = run.input + (tap->input + first);
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) {
      const std::int64_t lane = i % kVectors * kLanes;
      const Floats x = lanes.load(input + i / kVectors * run.pixel_step + lane);
      if constexpr (kKind == WindowKind::depthwise) {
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
    deliver(totals[i], run.result, pixel + i / kVectors, channel + i % kVectors * kLanes, lanes);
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

// The sides of most images in a network are a multiple of this or of 8.
constexpr int kSlidingPixels = 7;

// Adds kTaps adjacent taps to each pixel's total. Their inputs start `at` and their weights at
// `own`.
template <int kTaps, int kStride, bool kIsInterior, std::size_t kPixels, class Lanes>
HWY_INLINE void slide_taps(const WindowRun& run, std::int64_t at, const float* own,
                           std::int64_t first, std::int64_t end,
                           std::array<Floats, kPixels>& totals, Lanes lanes) {
  constexpr int kReach = (kPixels - 1) * kStride + kTaps;
  std::array<Floats, kTaps> weights;
#pragma GCC unroll 7
  for (int k = 0; k < kTaps; ++k) weights[k] = lanes.load(own + k * run.channels);
#pragma GCC unroll 21
  for (int i = 0; i < kReach; ++i, at += run.tap_step) {
    // Otherwise GCC keeps each multiple of the step, and runs out of registers.
    asm("" : "+r"(at));
    if (!kIsInterior && (i < first || i >= end)) continue;
    const Floats x = lanes.load(run.input + at);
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

template <int kTaps, int kStride, int kPixels, bool kIsInterior, class Lanes>
HWY_INLINE void slide_block(const WindowRun& run, std::int64_t pixel, std::int64_t channel,
                            std::int64_t first, std::int64_t end, Lanes lanes) {
  std::array<Floats, kPixels> totals;
  const Floats bias = run.bias != nullptr ? lanes.load(run.bias + channel) : splat(0);
#pragma GCC unroll 8
  for (Floats& total : totals) total = bias;
  for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
    const std::int64_t at = tap->input + pixel * run.pixel_step + channel;
    const float* weights = run.weights + tap->weights + channel;
    if constexpr (kTaps != kAnyTaps) {
      slide_taps<kTaps, kStride, kIsInterior>(run, at, weights, first, end, totals, lanes);
    } else {
      std::int64_t k = 0;
      for (; k + kPieceTaps <= run.taps_across; k += kPieceTaps) {
        slide_taps<kPieceTaps, kStride, kIsInterior>(run, at + k * run.tap_step,
                                                     weights + k * run.channels, first - k, end - k,
                                                     totals, lanes);
      }
      for (; k < run.taps_across; ++k) {
        slide_taps<1, kStride, kIsInterior>(run, at + k * run.tap_step, weights + k * run.channels,
                                            first - k, end - k, totals, lanes);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kPixels; ++i) {
    if (kIsInterior || pixel + i < run.pixels)
      deliver(totals[i], run.result, pixel + i, channel, lanes);
  }
}

template <int kTaps, int kStride, int kPixels>
void slide_by(const WindowRun& shared, std::int64_t first, std::int64_t end) {
  const WindowRun run = shared;
  for (std::int64_t pixel = 0; pixel < run.pixels; pixel += kPixels) {
    const std::int64_t own_first = first - pixel * kStride;
    const std::int64_t own_end = end - pixel * kStride;
    const bool is_interior = own_first <= 0 &&
                             own_end >= (kPixels - 1) * kStride + run.taps_across &&
                             pixel + kPixels <= run.pixels;
    std::int64_t channel = 0;
    for (; channel + kLanes <= run.channels; channel += kLanes) {
      prefetch_ahead(run, pixel + 2 * kPixels, channel * kPixels, kPixels * kLanes, kStride);
      if (is_interior) {
        slide_block<kTaps, kStride, kPixels, true>(run, pixel, channel, 0, 0, Whole{});
      } else {
        slide_block<kTaps, kStride, kPixels, false>(run, pixel, channel, own_first, own_end,
                                                    Whole{});
      }
    }
    if (channel < run.channels) {
      slide_block<kTaps, kStride, kPixels, false>(run, pixel, channel, own_first, own_end,
                                                  Part{run.channels - channel});
    }
  }
}

template <int kTaps, int kStride>
void slide(const WindowRun& run, std::int64_t first, std::int64_t end) {
  (run.pixels % kSlidingPixels == 0
       ? slide_by<kTaps, kStride, kSlidingPixels>
       : slide_by<kTaps, kStride, kSlidingPixels + 1>)(run, first, end);
}

SlidingKernel find_sliding(std::int64_t taps, std::int64_t stride) {
  if (stride > 2) return nullptr;
  switch (taps) {
    case 3: return stride == 1 ? slide<3, 1> : slide<3, 2>;
    case 5: return stride == 1 ? slide<5, 1> : slide<5, 2>;
    case 7: return stride == 1 ? slide<7, 1> : slide<7, 2>;
    default: return stride == 1 && taps >= kPieceTaps ? slide<kAnyTaps, 1> : nullptr;
  }
}

WindowKernel find_window(WindowKind kind) {
  switch (kind) {
    case WindowKind::depthwise: return fold_run<WindowKind::depthwise>;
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

SlidingKernel sliding_kernel(std::int64_t taps, std::int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(find_sliding)(taps, stride);
}

WindowKernel window_kernel(WindowKind kind) { return HWY_DYNAMIC_DISPATCH(find_window)(kind); }

}  // namespace tinforge::cpu
#endif
