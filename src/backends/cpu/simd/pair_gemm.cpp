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

HWY_INLINE Pairs splat_pair(const std::byte* pair) {
  std::int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(kPairs, hn::Set(kAccumulators, both));
}

template <int kRows, int kVectors, bool kHoldsQuads>
void multiply_strip(const PairGemm& gemm, std::int64_t first_row) {
  constexpr std::int64_t kPairBytes = sizeof(std::int32_t);
  std::array<Accumulators, std::size_t{kRows} * kVectors> accumulators;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i)
    accumulators[i] = hn::LoadU(kAccumulators, gemm.starts + i % kVectors * kLanes);
  std::array<const std::byte*, kRows> left;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    left[i] = gemm.left + (gemm.row_offsets != nullptr ? gemm.row_offsets[first_row + i]
                                                       : (first_row + i) * gemm.left_stride);
  }
  const std::int16_t* right = gemm.right;
  // Each strip prefetches a different part of the next panel, which follows this one.
  const std::int64_t pairs = std::ssize(gemm.run_offsets) * gemm.run_pairs;
  const std::int64_t ahead = (pairs * kVectors + first_row / kStripRows % kVectors) * 2 * kLanes;
  for (const std::int64_t start : gemm.run_offsets) {
    const std::int64_t end = start + gemm.run_pairs * kPairBytes;
    for (std::int64_t at = start; at != end; at += kPairBytes) {
      std::array<Pairs, kVectors> columns;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(kPairs, right + v * (2 * kLanes));
      if constexpr (kVectors == kPanelVectors) __builtin_prefetch(right + ahead, 0, 2);
      right += 2 * kLanes * kVectors;
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        accumulate<kHoldsQuads>(accumulators[i], splat_pair(left[i / kVectors] + at),
                                columns[i % kVectors]);
      }
    }
  }
  const std::int64_t result_stride = gemm.result_stride;
  std::int32_t* result = gemm.result + first_row * result_stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::StoreU(accumulators[i], kAccumulators,
               result + i / kVectors * result_stride + i % kVectors * kLanes);
  }
}

template <bool kHoldsQuads, int... kIndices>
constexpr auto strip_table(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array{
      multiply_strip<kIndices % kStripRows + 1, kIndices / kStripRows + 1, kHoldsQuads>...};
}

template <bool kHoldsQuads>
void multiply_pairs(const PairGemm& gemm) {
  static constexpr auto kStrips =
      strip_table<kHoldsQuads>(std::make_integer_sequence<int, kStripRows * kPanelVectors>());
  const std::int64_t first = (gemm.columns / kLanes - 1) * kStripRows;
  for (std::int64_t row = 0; row < gemm.rows; row += kStripRows) {
    kStrips[first + std::min(kStripRows, gemm.rows - row) - 1](gemm, row);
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
      kLanes,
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
