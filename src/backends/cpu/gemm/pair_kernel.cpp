// Packing for our own int8 GEMM: K in pairs of int16 for vpmaddwd, or in quads of bytes for VNNI's
// vpdpbusd. That takes unsigned left rows, so int8 is shifted by 128 and compensated for.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/pair_gemm.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kPairBytes = 2 * sizeof(std::int16_t);
constexpr std::int64_t kFewestBlockStrips = 5;
// Narrow blocks are taller, so that they pay for starting their epilogue.
constexpr std::int64_t kMostBlockStrips = 22;
constexpr std::int64_t kFewestBlockElements = 6 << 10;

class PairKernel final : public LowPrecisionKernel {
 public:
  PairKernel(const LowPrecisionProblem& problem, bool holds_quads)
      : kernels_(pair_kernels()),
        holds_quads_(holds_quads),
        k_size_(problem.k_size),
        pairs_(ceil_div(k_size_, holds_quads ? 4 : 2)) {
    // An odd number of cache lines, so that a strip's rows fall in different sets.
    const std::int64_t stride = round_up(pairs_ * kPairBytes, 128) + 64;
    const std::int64_t columns = block_columns(problem, kernels_.lanes);
    const std::int64_t strips =
        std::clamp(core_cache_bytes() / 2 / stride / kStripRows, kFewestBlockStrips,
                   std::max(kMostBlockStrips, kFewestBlockElements / columns / kStripRows));
    layout_ = {.rows = strips * kStripRows,
               .row_unit = kStripRows,
               .columns = columns,
               .left_width = sizeof(std::int16_t),
               .left_stride = stride,
               .packed_bytes = columns * (pairs_ + 1) * kPairBytes,
               .workspace_bytes = 0,
               .copy_left = problem.left_type == DataType::int8 ? kernels_.widen_signed
                                                                : kernels_.widen_unsigned,
               .writes_in_place = true};
    if (!holds_quads) return;
    layout_.left_width = 1;
    layout_.copy_left = [](const void* source, std::int64_t count, void* target) {
      std::memcpy(target, source, count);
    };
    if (problem.left_type == DataType::uint8) {
      layout_.reads_in_place = k_size_ % kPairBytes == 0;
      return;
    }
    layout_.copy_left = kernels_.shift_signed;
    left_zero_ = 128;
  }

  const Layout& layout() const override { return layout_; }

  void pack(const void* weights, std::byte* packed) const override {
    // The accumulators' initial values come first. They cancel the left operand's shift by 128.
    for (std::int64_t column = 0; column < layout_.columns; ++column, packed += kPairBytes) {
      const std::int8_t* own = static_cast<const std::int8_t*>(weights) + column * k_size_;
      const auto start =
          static_cast<std::int32_t>(-left_zero_ * std::accumulate(own, own + k_size_, 0L));
      std::memcpy(packed, &start, sizeof start);
    }
    const std::int64_t step = holds_quads_ ? 4 : 2;
    for (std::int64_t first = 0; first < layout_.columns; first += width_at(first)) {
      for (std::int64_t k = 0; k < k_size_; k += step) {
        for (std::int64_t column = first; column < first + width_at(first);
             ++column, packed += kPairBytes) {
          std::array<std::int8_t, 4> quad{};
          std::copy_n(static_cast<const std::int8_t*>(weights) + column * k_size_ + k,
                      std::min(step, k_size_ - k), quad.begin());
          const std::array<std::int16_t, 2> pair{quad[0], quad[1]};
          std::memcpy(packed, holds_quads_ ? static_cast<const void*>(&quad) : &pair, kPairBytes);
        }
      }
    }
  }

  void multiply(const Operands& block, std::byte* /*workspace*/) const override {
    static constexpr std::array<std::int64_t, 1> kWholeRow{};
    const std::span<const std::int64_t> runs =
        block.run_offsets.empty() ? kWholeRow : block.run_offsets;
    for (std::int64_t column = 0; column < layout_.columns; column += width_at(column)) {
      (holds_quads_ ? kernels_.multiply_quads : kernels_.multiply)(
          {.left = block.left,
           .row_offsets = block.row_offsets,
           .left_stride = block.left_stride,
           .run_offsets = runs,
           .run_pairs = pairs_ / std::ssize(runs),
           .right = reinterpret_cast<const std::int16_t*>(
               block.packed + (layout_.columns + column * pairs_) * kPairBytes),
           .result = static_cast<std::int32_t*>(block.result) + column,
           .result_stride = block.result_stride,
           .rows = block.rows,
           .columns = width_at(column),
           .starts = reinterpret_cast<const std::int32_t*>(block.packed) + column});
    }
  }

 private:
  // Of the panel at that column. A single vector is slow, so the last two panels share evenly.
  std::int64_t width_at(std::int64_t column) const {
    const std::int64_t left = layout_.columns - column;
    if (left <= kernels_.panel_columns) return left;
    return std::min(kernels_.panel_columns, round_up(left / 2, kernels_.lanes));
  }

  const PairKernels& kernels_;
  bool holds_quads_;
  std::int64_t k_size_;
  std::int64_t pairs_;
  std::int64_t left_zero_ = 0;  ///< The byte that stands for 0 on the left.
  Layout layout_{};
};

}  // namespace

std::unique_ptr<LowPrecisionKernel> make_pair_kernel(const LowPrecisionProblem& problem) {
  return std::make_unique<PairKernel>(problem, false);
}

bool has_quad_kernel() { return pair_kernels().multiply_quads != nullptr; }

std::unique_ptr<LowPrecisionKernel> make_quad_kernel(const LowPrecisionProblem& problem) {
  return std::make_unique<PairKernel>(problem, true);
}

}  // namespace tinforge::cpu
