// The int8 GEMM microkernel: a register tile of int32 accumulators, six rows by one panel, on
// vpmaddwd over pairs of int16 or on VNNI's vpdpbusd over quads of bytes.

#include "backends/cpu/simd/pair_gemm.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/pair_gemm.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<std::int32_t> kAccumulators;
constexpr hn::ScalableTag<std::int16_t> kPairs;
using Accumulators = hn::Vec<decltype(kAccumulators)>;
using Pairs = hn::Vec<decltype(kPairs)>;

// Left to itself, GCC does all of an iteration's multiplications first, and spills accumulators.
template <bool kHoldsQuads>
HWY_INLINE void accumulate(Accumulators& sum, Pairs a, Pairs b) {
#if HWY_TARGET <= HWY_AVX2
  if constexpr (kHoldsQuads) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return;
  }
  Accumulators term;
  asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(term.raw)
               : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kAccumulators, a, b));
#endif
}

HWY_INLINE Pairs splat_pair(const std::int16_t* pair) {
  std::int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(kPairs, hn::Set(kAccumulators, both));
}

template <int kRows, bool kHoldsQuads>
void multiply_strip(const PairGemm& gemm, std::int64_t first_row) {
  std::array<Accumulators, std::size_t{kRows} * kPanelVectors> accumulators;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanelVectors; ++i)
    accumulators[i] = hn::LoadU(kAccumulators, gemm.starts + i % kPanelVectors * kLanes);
  const std::int64_t stride = gemm.left_stride;
  const std::int16_t* left = gemm.left + first_row * stride;
  const std::int16_t* right = gemm.right;
  // Each strip prefetches a different part of the next panel, which follows this one.
  const std::int64_t ahead =
      (gemm.pairs * kPanelVectors + first_row / kStripRows % kPanelVectors) * 2 * kLanes;
#pragma GCC unroll 2
  for (const std::int16_t* end = left + 2 * gemm.pairs; left != end; left += 2) {
    std::array<Pairs, kPanelVectors> columns;
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v)
      columns[v] = hn::LoadU(kPairs, right + v * (2 * kLanes));
    __builtin_prefetch(right + ahead, 0, 2);
    right += 2 * kLanes * kPanelVectors;
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanelVectors; ++i) {
      accumulate<kHoldsQuads>(accumulators[i], splat_pair(left + i / kPanelVectors * stride),
                              columns[i % kPanelVectors]);
    }
  }
  const std::int64_t result_stride = gemm.result_stride;
  std::int32_t* result = gemm.result + first_row * result_stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanelVectors; ++i) {
    hn::StoreU(accumulators[i], kAccumulators,
               result + i / kPanelVectors * result_stride + i % kPanelVectors * kLanes);
  }
}

template <bool kHoldsQuads>
void multiply_pairs(const PairGemm& gemm) {
  static constexpr std::array kStrips{
      multiply_strip<1, kHoldsQuads>, multiply_strip<2, kHoldsQuads>,
      multiply_strip<3, kHoldsQuads>, multiply_strip<4, kHoldsQuads>,
      multiply_strip<5, kHoldsQuads>, multiply_strip<6, kHoldsQuads>};
  for (std::int64_t row = 0; row < gemm.rows; row += kStripRows) {
    kStrips[std::min(kStripRows, gemm.rows - row) - 1](gemm, row);
  }
}

template <class Byte>
void widen_bytes(const void* source, std::int64_t count, void* target) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 holds numbers, not characters.
    static_cast<std::int16_t*>(target)[i] = static_cast<const Byte*>(source)[i];
  }
}

void shift_bytes(const void* source, std::int64_t count, void* target) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<std::uint8_t*>(target)[i] = static_cast<const std::uint8_t*>(source)[i] ^ 0x80U;
  }
}

const PairKernels* pair_table() {
  static const PairKernels table{
      kPanelVectors * kLanes,
      multiply_pairs<false>,
      kLanes == 16 && __builtin_cpu_supports("avx512vnni") ? multiply_pairs<kLanes == 16> : nullptr,
      widen_bytes<std::int8_t>,
      widen_bytes<std::uint8_t>,
      shift_bytes};
  return &table;
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(pair_table);

const PairKernels& pair_kernels() { return *HWY_DYNAMIC_DISPATCH(pair_table)(); }

}  // namespace tinforge::cpu
#endif
