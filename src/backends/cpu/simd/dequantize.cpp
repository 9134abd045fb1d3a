// Dequantises a panel of 4- or 8-bit weights to float32, as (quantized - zero) * scale, with one
// block's scales and zero points held in registers.

#include "backends/cpu/simd/dequantize.hpp"

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/dequantize.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

template <bool kHasFourBits>
void dequantize_rows(const QuantizedRows& panel, float* weights) {
  constexpr int kLoads = kHasFourBits ? kPanelVectors / 2 : kPanelVectors;
  constexpr std::int64_t kAhead = 2048;
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  std::array<Floats, kPanelVectors> scales;
  std::array<Floats, kPanelVectors> zeros;
  for (int v = 0; v < kPanelVectors; ++v) {
    scales[v] = Whole::load(panel.scales + v * kLanes);
    zeros[v] = Whole::load(panel.zeros + v * kLanes);
  }
  const auto store = [&](auto integer, int v) HWY_ATTR {
    Whole::store(hn::Mul(hn::Sub(hn::ConvertTo(kFloats, integer), zeros[v]), scales[v]),
                 weights + v * kLanes);
  };
  const std::uint8_t* quantized = panel.quantized;
  for (std::int64_t left = panel.rows; left > 0; --left) {
    __builtin_prefetch(quantized + kAhead);
#pragma GCC unroll 4
    for (int v = 0; v < kLoads; ++v, quantized += kLanes) {
      const auto loaded = hn::PromoteTo(integers, hn::LoadU(bytes, quantized));
      if constexpr (kHasFourBits) {
        store(hn::And(loaded, hn::Set(integers, 15)), v);
        store(hn::ShiftRight<4>(loaded), v + kLoads);
      } else {
        store(loaded, v);
      }
    }
    weights += kPanelVectors * kLanes;
  }
}

void dequantize(const QuantizedRows& panel, float* weights) {
  (panel.has_four_bits ? dequantize_rows<true> : dequantize_rows<false>)(panel, weights);
}

DequantizeKernel find_dequantize() { return dequantize; }

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_dequantize);

DequantizeKernel dequantize_kernel() { return HWY_DYNAMIC_DISPATCH(find_dequantize)(); }

}  // namespace tinforge::cpu
#endif
