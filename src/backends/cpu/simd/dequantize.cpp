// Weights of 4, 8 or 16 bits, decoded to float32 in registers: into a panel for the GEMM's
// microkernel, or straight into the accumulators of a few rows, which then stream them at the
// memory's rate. Activations stay float32 either way.

#include "backends/cpu/simd/dequantize.hpp"

#include <algorithm>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/dequantize.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

using enum DataType;
using PanelRow = std::array<Floats, kPanelVectors>;
constexpr std::int64_t kWidth = kPanelVectors * kLanes;
constexpr std::int64_t kBytesAhead = 2048;
constexpr std::int64_t kBlocksAhead = 8;

// Here it stands for uint4 with levels.
constexpr DataType kLevelled = float4_e2m1fn;
template <DataType kType>
constexpr bool kHasFourBits = kType == uint4 || kType == kLevelled;
template <DataType kType>
constexpr std::int64_t kRowBytes = kHasFourBits<kType> ? kWidth / 2
                                   : kType == uint8    ? kWidth
                                                       : 2 * kWidth;

template <DataType kType>
HWY_INLINE Floats load_half(const std::uint8_t* source) {
  using Half = std::conditional_t<kType == float16, hwy::float16_t, hwy::bfloat16_t>;
  const hn::Rebind<Half, decltype(kFloats)> halves;
  return hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const Half*>(source)));
}

HWY_INLINE PanelRow load_row(const float* source) {
  PanelRow row;
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) row[v] = Whole::load(source + v * kLanes);
  return row;
}

HWY_INLINE Floats level_at(const float* levels, const auto& indices) {
  if constexpr (kLanes == 16) {
    return hn::TableLookupLanes(Whole::load(levels), hn::IndicesFromVec(kFloats, indices));
  } else if constexpr (kLanes == 8) {
    return hn::TwoTablesLookupLanes(kFloats, Whole::load(levels), Whole::load(levels + kLanes),
                                    hn::IndicesFromVec(kFloats, indices));
  } else {
    return hn::GatherIndex(kFloats, levels, indices);
  }
}

// Integers come with neither their zero points nor their scales.
template <DataType kType>
HWY_INLINE PanelRow decode_row(const CompactPanel& panel, std::int64_t k) {
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  const std::uint8_t* source =
      panel.weights + (kHasFourBits<kType> ? k & -kRowsInWord : k) * kRowBytes<kType>;
  PanelRow row;
#pragma GCC unroll 4
  for (int v = 0; v < kPanelVectors; ++v) {
    if constexpr (is_half(kType)) {
      row[v] = load_half<kType>(source + 2 * v * kLanes);
    } else if constexpr (kHasFourBits<kType>) {
      const auto words =
          hn::LoadU(integers, reinterpret_cast<const std::int32_t*>(source) + v * kLanes);
      const auto values =
          hn::And(hn::ShiftRightSame(words, shift_in_word(k)), hn::Set(integers, 15));
      row[v] = kType == kLevelled ? level_at(panel.levels, values) : hn::ConvertTo(kFloats, values);
    } else {
      row[v] =
          hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::LoadU(bytes, source + v * kLanes)));
    }
  }
  return row;
}

template <std::int64_t kBytes>
HWY_INLINE void prefetch_ahead(const std::uint8_t* source) {
#pragma GCC unroll 8
  for (int line = 0; line < kBytes; line += 64) __builtin_prefetch(source + kBytesAhead + line);
}

HWY_INLINE Floats sum_of(const float* values, std::int64_t count) {
  Floats sum = hn::Zero(kFloats);
  for (; count >= kLanes; count -= kLanes, values += kLanes)
    sum = hn::Add(sum, Whole::load(values));
  if (count > 0) sum = hn::Add(sum, Part{count}.load(values));
  return hn::SumOfLanes(kFloats, sum);
}

// Calls `visit(first row, end row, scales, zeros)` for each run of rows that share those.
template <DataType kType, class Visit>
HWY_INLINE void each_block(const CompactPanel& panel, std::int64_t row, std::int64_t last,
                           const Visit& visit) {
  if constexpr (is_half(kType)) {
    visit(row, last, nullptr, PanelRow{});
  } else {
    std::int64_t scale = row / panel.scale_block;
    std::int64_t zero = row / panel.zero_block;
    for (std::int64_t end = 0; row < last; row = end) {
      end = std::min({last, (scale + 1) * panel.scale_block, (zero + 1) * panel.zero_block});
      __builtin_prefetch(panel.scales + (scale + kBlocksAhead) * kWidth);
      visit(row, end, panel.scales + scale * kWidth, load_row(panel.zeros + zero * kWidth));
      scale += end == (scale + 1) * panel.scale_block ? 1 : 0;
      zero += end == (zero + 1) * panel.zero_block ? 1 : 0;
    }
  }
}

template <DataType kType>
void dequantize_rows(const CompactPanel& panel, std::int64_t first_row, std::int64_t rows,
                     float* weights) {
  const auto write = [&](std::int64_t k, std::int64_t end, const float* scale_row,
                         const PanelRow& zeros) HWY_ATTR {
    const PanelRow scales = is_half(kType) ? PanelRow{} : load_row(scale_row);
    const std::uint8_t* source = panel.weights;
    for (float* target = weights + (k - first_row) * kWidth; k < end; ++k, target += kWidth) {
      prefetch_ahead<kRowBytes<kType>>(source + k * kRowBytes<kType>);
      const PanelRow row = decode_row<kType>(panel, k);
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        Whole::store(is_half(kType) ? row[v] : hn::Mul(hn::Sub(row[v], zeros[v]), scales[v]),
                     target + v * kLanes);
      }
    }
  };
  each_block<kType>(panel, first_row, first_row + rows, write);
}

// The products of some rows of weights, for each left row and each vector of columns. Rows of
// weights take turns among enough accumulators to hide the latency of a multiply-add.
template <DataType kType, int kRows>
HWY_INLINE auto block_products(const CompactPanel& panel, Rows left, std::int64_t first,
                               std::int64_t end) {
  constexpr int kCount = kRows * kPanelVectors;
  constexpr int kTurns = std::max(8 / kCount, 1);
  constexpr int kUnroll = kHasFourBits<kType> ? kRowsInWord : 4;
  std::array<Floats, kTurns * kCount> sums;
#pragma GCC unroll 16
  for (Floats& sum : sums) sum = hn::Zero(kFloats);
  const auto add_row = [&](std::int64_t k, int turn) HWY_ATTR {
    const PanelRow row = decode_row<kType>(panel, k);
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) {
      Floats& sum = sums[turn % kTurns * kCount + i];
      sum = hn::MulAdd(splat(left.data[i / kPanelVectors * left.stride + k]),
                       row[i % kPanelVectors], sum);
    }
  };
  for (; first % kUnroll != 0 && first < end; ++first) add_row(first, 0);
  for (; first + kUnroll <= end; first += kUnroll) {
    prefetch_ahead<kUnroll * kRowBytes<kType>>(panel.weights + first * kRowBytes<kType>);
#pragma GCC unroll 8
    for (int turn = 0; turn < kUnroll; ++turn) add_row((first & -kUnroll) | turn, turn);
  }
  for (; first < end; ++first) add_row(first, 0);
#pragma GCC unroll 16
  for (int i = kCount; i < kTurns * kCount; ++i)
    sums[i % kCount] = hn::Add(sums[i % kCount], sums[i]);
  return sums;
}

// A block's products are summed first. Then they lose the zero point times the sum of its
// activations, and are scaled.
template <DataType kType, int kRows>
[[gnu::flatten]] bool multiply_rows(const CompactPanel& panel, const PanelGemm& gemm) {
  constexpr int kCount = kRows * kPanelVectors;
  std::array<Floats, kCount> totals{};
  const auto add_block = [&](std::int64_t k, std::int64_t end, const float* scales,
                             const PanelRow& zeros) HWY_ATTR {
    const Rows left{gemm.left.data + k, gemm.left.stride};
    const auto sums = block_products<kType, kRows>(panel, gemm.left, k, end);
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const Floats weight =
          is_half(kType) ? splat(0) : sum_of(left.data + row * left.stride, end - k);
#pragma GCC unroll 4
      for (int v = 0; v < kPanelVectors; ++v) {
        const int i = row * kPanelVectors + v;
        totals[i] = is_half(kType) ? sums[i]
                                   : hn::MulAdd(hn::NegMulAdd(weight, zeros[v], sums[i]),
                                                Whole::load(scales + v * kLanes), totals[i]);
      }
    }
  };
  each_block<kType>(panel, 0, gemm.k_size, add_block);
  for (int i = 0; i < kCount && !is_half(kType); ++i) {
    if (!hn::AllTrue(kFloats, hn::IsFinite(totals[i]))) return false;
  }
  for (int i = 0; i < kCount; ++i) {
    const std::int64_t row = i / kPanelVectors;
    const std::int64_t column = i % kPanelVectors * kLanes;
    if (column >= gemm.columns) continue;
    const Part part{std::min(kLanes, gemm.columns - column)};
    const Floats start = gemm.start.data == nullptr
                             ? hn::Zero(kFloats)
                             : part.load(gemm.start.data + row * gemm.start.stride + column);
    deliver(hn::Add(start, totals[i]), gemm.result, row, column, part);
  }
  return true;
}

template <class Visit>
auto visit_type(const CompactPanel& panel, const Visit& visit) {
  if (panel.levels != nullptr) return visit(std::integral_constant<DataType, kLevelled>());
  switch (panel.type) {
    case uint4: return visit(std::integral_constant<DataType, uint4>());
    case uint8: return visit(std::integral_constant<DataType, uint8>());
    case float16: return visit(std::integral_constant<DataType, float16>());
    default: return visit(std::integral_constant<DataType, bfloat16>());
  }
}

void dequantize(const CompactPanel& panel, std::int64_t first_row, std::int64_t rows,
                float* weights) {
  visit_type(panel, [&](auto type) { dequantize_rows<type()>(panel, first_row, rows, weights); });
}

bool multiply_compact(const CompactPanel& panel, const PanelGemm& gemm) {
  return visit_type(panel, [&](auto type) {
    constexpr std::array kByRows{multiply_rows<type(), 1>, multiply_rows<type(), 2>,
                                 multiply_rows<type(), 3>, multiply_rows<type(), 4>};
    static_assert(kByRows.size() == kMostDirectRows);
    return kByRows[gemm.rows - 1](panel, gemm);
  });
}

void widen(DataType type, const void* source, std::int64_t stride, TileSize size, float* target) {
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const std::uint8_t* from = static_cast<const std::uint8_t*>(source) + 2 * row * stride;
    for (std::int64_t i = 0; i < size.columns; i += kLanes, from += 2 * kLanes, target += kLanes) {
      Whole::store(type == float16 ? load_half<float16>(from) : load_half<bfloat16>(from), target);
    }
  }
}

const CompactKernels* compact_table() {
  static const CompactKernels table{dequantize, multiply_compact, widen};
  return &table;
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(compact_table);

const CompactKernels& compact_kernels() { return *HWY_DYNAMIC_DISPATCH(compact_table)(); }

}  // namespace tinforge::cpu
#endif
