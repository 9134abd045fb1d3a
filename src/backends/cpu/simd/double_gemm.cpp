// The float64 GEMM: outer products into a register tile of six rows by two vectors, from a panel
// of the right operand that is packed a block of K at a time.

#include "backends/cpu/simd/double_gemm.hpp"

#include <algorithm>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/double_gemm.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<double> kDoubles;
using Doubles = hn::Vec<decltype(kDoubles)>;
constexpr std::int64_t kDoubleLanes = hn::MaxLanes(kDoubles);
constexpr std::int64_t kWidth = 2 * kDoubleLanes;
constexpr std::int64_t kBlockK = 192;

struct Panel {
  std::int64_t column;
  std::int64_t columns;
  std::int64_t first_k;
  std::int64_t k_size;
  alignas(64) std::array<double, kBlockK * kWidth> elements;
};

void pack(DoubleGemm::Matrix right, Panel& panel) {
  for (std::int64_t k = 0; k < panel.k_size; ++k) {
    const double* source =
        right.data + (panel.first_k + k) * right.row_stride + panel.column * right.column_stride;
    double* target = &panel.elements[k * kWidth];
    if (panel.columns == kWidth && right.column_stride == 1) {
      hwy::CopyBytes<kWidth * sizeof(double)>(source, target);
      continue;
    }
    for (std::int64_t i = 0; i < kWidth; ++i)
      target[i] = i < panel.columns ? source[i * right.column_stride] : 0;
  }
}

// A strip that passes the last row computes that one again.
void multiply_strip(const DoubleGemm& gemm, const Panel& panel, std::int64_t first_row) {
  std::array<const double*, kStripRows> left;
  std::array<Doubles, 2 * kStripRows> sums;
#pragma GCC unroll 6
  for (int i = 0; i < kStripRows; ++i) {
    left[i] = gemm.left.data + std::min(first_row + i, gemm.rows - 1) * gemm.left.row_stride;
    sums[2 * i] = sums[2 * i + 1] = hn::Zero(kDoubles);
  }
  const std::int64_t step = gemm.left.column_stride;
  for (std::int64_t k = 0, at = panel.first_k * step; k < panel.k_size; ++k, at += step) {
    const Doubles low = hn::Load(kDoubles, &panel.elements[k * kWidth]);
    const Doubles high = hn::Load(kDoubles, &panel.elements[k * kWidth + kDoubleLanes]);
#pragma GCC unroll 6
    for (int i = 0; i < kStripRows; ++i) {
      const Doubles x = hn::Set(kDoubles, left[i][at]);
      sums[2 * i] = hn::MulAdd(x, low, sums[2 * i]);
      sums[2 * i + 1] = hn::MulAdd(x, high, sums[2 * i + 1]);
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kStripRows; ++i) {
    const std::int64_t column = panel.column + i % 2 * kDoubleLanes;
    if (first_row + i / 2 >= gemm.rows || column >= gemm.columns) continue;
    double* target = gemm.result + (first_row + i / 2) * gemm.columns + column;
    const Part part{gemm.columns - column};
    const Doubles start = panel.first_k > 0      ? part.load(kDoubles, target)
                          : gemm.bias != nullptr ? part.load(kDoubles, gemm.bias + column)
                                                 : hn::Zero(kDoubles);
    part.store(hn::Add(start, sums[i]), kDoubles, target);
  }
}

void multiply_in_panels(const DoubleGemm& gemm) {
  Panel panel;
  for (panel.first_k = 0; panel.first_k == 0 || panel.first_k < gemm.k_size;
       panel.first_k += kBlockK) {
    panel.k_size = std::min(kBlockK, gemm.k_size - panel.first_k);
    for (panel.column = 0; panel.column < gemm.columns; panel.column += kWidth) {
      panel.columns = std::min(kWidth, gemm.columns - panel.column);
      pack(gemm.right, panel);
      for (std::int64_t row = 0; row < gemm.rows; row += kStripRows)
        multiply_strip(gemm, panel, row);
    }
  }
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(multiply_in_panels);

void multiply_doubles(const DoubleGemm& gemm) { HWY_DYNAMIC_DISPATCH(multiply_in_panels)(gemm); }

}  // namespace tinforge::cpu
#endif
