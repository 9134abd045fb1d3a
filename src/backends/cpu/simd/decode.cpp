#include "backends/cpu/simd/decode.hpp"

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/decode.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

template <bool kHasFourBits>
void decode_rows(const CodedRows& coded, float* weights) {
  constexpr int kLoads = kHasFourBits ? kPanelVectors / 2 : kPanelVectors;
  constexpr std::int64_t kAhead = 2048;
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  std::array<Floats, kPanelVectors> scales;
  std::array<Floats, kPanelVectors> zeros;
  for (int v = 0; v < kPanelVectors; ++v) {
    scales[v] = Whole::load(coded.scales + v * kLanes);
    zeros[v] = Whole::load(coded.zeros + v * kLanes);
  }
  const auto store = [&](auto code, int v) HWY_ATTR {
    Whole::store(hn::Mul(hn::Sub(hn::ConvertTo(kFloats, code), zeros[v]), scales[v]),
                 weights + v * kLanes);
  };
  const std::uint8_t* codes = coded.codes;
  for (std::int64_t left = coded.rows; left > 0; --left) {
    __builtin_prefetch(codes + kAhead);
#pragma GCC unroll 4
    for (int v = 0; v < kLoads; ++v, codes += kLanes) {
      const auto loaded = hn::PromoteTo(integers, hn::LoadU(bytes, codes));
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

void decode(const CodedRows& coded, float* weights) {
  (coded.has_four_bits ? decode_rows<true> : decode_rows<false>)(coded, weights);
}

DecodeKernel find_decode() { return decode; }

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_decode);

DecodeKernel decode_kernel() { return HWY_DYNAMIC_DISPATCH(find_decode)(); }

}  // namespace tinforge::cpu
#endif
