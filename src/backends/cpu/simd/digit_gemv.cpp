// A matrix-vector product of 4-bit weights by integer dot products. A block of activations is put
// in fixed point with 23 bits, as three bytes, so the result has float32's accuracy, and it still
// takes half the instructions that converting each weight to a float does.

#include "backends/cpu/simd/digit_gemv.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/digit_gemv.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<std::uint8_t, decltype(kFloats)> kCodes;
constexpr hn::Repartition<std::int8_t, decltype(kFloats)> kDigits;
constexpr hn::Repartition<std::int16_t, decltype(kFloats)> kPairs;
constexpr hn::Repartition<std::int32_t, decltype(kFloats)> kSums;
using Pairs = hn::Vec<decltype(kPairs)>;

constexpr std::int64_t kWidth = kPanelVectors * kLanes;
constexpr std::int64_t kBlockBytes = kDigitBlock * kWidth / 2;
constexpr std::int64_t kBytesAhead = 2048;
constexpr std::int64_t kBlocksAhead = 8;
// A block's products with codes of 15 then fit an int32.
constexpr float kLargestMultiple = 0x1p22F;
constexpr float kSmallestPeak = 1e-25F;

bool split(const float* activations, std::int64_t count, DigitBlock* blocks) {
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  // Adding it and then flipping those bits makes the two low bytes signed.
  const auto bias = hn::Set(kSums, 0x8080);
  for (DigitBlock* block = blocks; count > 0;
       count -= kDigitBlock, activations += kDigitBlock, ++block) {
    Floats largest = hn::Zero(kFloats);
    for (std::int64_t i = 0; i < kDigitBlock; i += kLanes) {
      const Floats x = Whole::load(activations + i);
      if (!hn::AllTrue(kFloats, hn::IsFinite(x))) return false;
      largest = hn::Max(largest, hn::Abs(x));
    }
    const float peak = hn::ReduceMax(kFloats, largest);
    if (peak != 0 && peak < kSmallestPeak) return false;
    const Floats per_step = splat(peak == 0 ? 0 : kLargestMultiple / peak);
    auto sum = hn::Zero(kSums);
    for (std::int64_t i = 0; i < kDigitBlock; i += kLanes) {
      const auto multiples = hn::NearestInt(hn::Mul(Whole::load(activations + i), per_step));
      sum = hn::Add(sum, multiples);
      auto rest = hn::BitCast(words, hn::Xor(hn::Add(multiples, bias), bias));
#pragma GCC unroll 3
      for (auto& digits : block->digits) {
        hn::StoreU(hn::TruncateTo(bytes, rest), bytes, reinterpret_cast<std::uint8_t*>(&digits[i]));
        rest = hn::ShiftRight<8>(rest);
      }
    }
    block->step = peak / kLargestMultiple;
    block->sum = static_cast<float>(hn::ReduceSum(kSums, sum));
  }
  return true;
}

// Each of a lane's two halves sums 16 products of a code and a digit, which fits an int16.
HWY_INLINE std::array<Floats, kPanelVectors> block_products(const std::uint8_t* weights,
                                                            const DigitBlock& block) {
  std::array<std::array<Pairs, 3>, kPanelVectors> sums;
#pragma GCC unroll 8
  for (int k = 0; k < kDigitBlock; k += 4) {
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      auto codes = hn::LoadU(kCodes, weights + (k / kRowsInWord * kPanelVectors + v) * 4 * kLanes);
      if (k % kRowsInWord != 0)
        codes = hn::BitCast(kCodes, hn::ShiftRight<4>(hn::BitCast(kPairs, codes)));
      codes = hn::And(codes, hn::Set(kCodes, 15));
#pragma GCC unroll 3
      for (int place = 0; place < 3; ++place) {
        std::int32_t four = 0;
        std::memcpy(&four, &block.digits[place][k], sizeof four);
        const Pairs products =
            hn::SatWidenMulPairwiseAdd(kPairs, codes, hn::BitCast(kDigits, hn::Set(kSums, four)));
        sums[v][place] = k == 0 ? products : hn::Add(sums[v][place], products);
        // Otherwise GCC computes all products first, and spills them.
        asm("" : "+v"(sums[v][place].raw));
      }
    }
  }
  std::array<Floats, kPanelVectors> totals;
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    const auto weighted = [&](int place, std::int16_t weight) HWY_ATTR {
      return hn::WidenMulPairwiseAdd(kSums, sums[v][place], hn::Set(kPairs, weight));
    };
    totals[v] = hn::ConvertTo(kFloats, hn::Add(hn::Add(weighted(0, 1), weighted(1, 256)),
                                               hn::ShiftLeft<16>(weighted(2, 1))));
  }
  return totals;
}

[[gnu::flatten]] void multiply(const CompactPanel& panel, const DigitBlock* block,
                               const PanelGemm& gemm) {
  std::array<Floats, kPanelVectors> totals;
#pragma GCC unroll 4
  for (Floats& total : totals) total = hn::Zero(kFloats);
  const std::uint8_t* weights = panel.weights;
  const float* scales = panel.scales;
  const float* zeros = panel.zeros;
  std::int64_t scale_end = panel.scale_block;
  std::int64_t zero_end = panel.zero_block;
  for (std::int64_t k = kDigitBlock; k <= gemm.k_size;
       k += kDigitBlock, weights += kBlockBytes, ++block) {
#pragma GCC unroll 16
    for (int line = 0; line < kBlockBytes; line += 64)
      __builtin_prefetch(weights + kBytesAhead + line);
    __builtin_prefetch(scales + kBlocksAhead * kWidth);
    const auto products = block_products(weights, *block);
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const Floats centred =
          hn::NegMulAdd(splat(block->sum), Whole::load(zeros + v * kLanes), products[v]);
      totals[v] = hn::MulAdd(hn::Mul(centred, splat(block->step)), Whole::load(scales + v * kLanes),
                             totals[v]);
    }
    if (k == scale_end) {
      scales += kWidth;
      scale_end += panel.scale_block;
    }
    if (k == zero_end) {
      zeros += kWidth;
      zero_end += panel.zero_block;
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    const std::int64_t column = v * kLanes;
    if (column >= gemm.columns) break;
    const Part part{std::min(kLanes, gemm.columns - column)};
    const Floats start =
        gemm.start.data == nullptr ? hn::Zero(kFloats) : part.load(gemm.start.data + column);
    deliver(hn::Add(start, totals[v]), gemm.result, 0, column, part);
  }
}

const DigitKernels* digit_table() {
  static const DigitKernels table{split, multiply};
  return &table;
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(digit_table);

const DigitKernels& digit_kernels() { return *HWY_DYNAMIC_DISPATCH(digit_table)(); }

}  // namespace tinforge::cpu
#endif
