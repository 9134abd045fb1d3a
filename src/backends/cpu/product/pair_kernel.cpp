#include <algorithm>

#include "backends/cpu/product/narrow_product.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/simd/pair_product.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kPairBytes = 2 * sizeof(std::int16_t);

class PairKernel final : public NarrowKernel {
 public:
  explicit PairKernel(const NarrowProblem& problem)
      : kernels_(pair_kernels()), depth_(problem.depth), pairs_(ceil_div(depth_, 2)) {
    // An odd number of cache lines, so that a strip's rows fall in different sets.
    const std::int64_t stride = round_up(pairs_ * kPairBytes, 128) + 64;
    const std::int64_t strips =
        std::clamp<std::int64_t>(core_cache_bytes() / 2 / stride / kStripRows, 5, 22);
    const std::int64_t columns = block_columns(problem, kernels_.panel_columns);
    layout_ = {.rows = strips * kStripRows,
               .columns = columns,
               .left_width = sizeof(std::int16_t),
               .left_stride = stride,
               .packed_bytes = columns * pairs_ * kPairBytes,
               .workspace_bytes = 0,
               .copy_left = problem.left_type == DataType::int8 ? kernels_.widen_signed
                                                                : kernels_.widen_unsigned};
  }

  const Layout& layout() const override { return layout_; }

  void pack(const void* weights, std::byte* packed) const override {
    const std::int64_t width = kernels_.panel_columns;
    auto* target = part_of<std::int16_t>(packed, 0);
    for (std::int64_t first = 0; first < layout_.columns; first += width) {
      for (std::int64_t k = 0; k < depth_; k += 2) {
        for (std::int64_t column = first; column < first + width; ++column) {
          const std::int8_t* pair = static_cast<const std::int8_t*>(weights) + column * depth_ + k;
          *target++ = static_cast<std::int16_t>(pair[0]);
          *target++ = static_cast<std::int16_t>(k + 1 < depth_ ? pair[1] : 0);
        }
      }
    }
  }

  void multiply(const std::byte* left, std::int64_t rows, const std::byte* packed,
                const float* /*bias*/, void* result, std::byte* /*workspace*/) const override {
    for (std::int64_t column = 0; column < layout_.columns; column += kernels_.panel_columns) {
      kernels_.multiply(
          {.left = reinterpret_cast<const std::int16_t*>(left),
           .left_stride = layout_.left_stride / layout_.left_width,
           .right = reinterpret_cast<const std::int16_t*>(packed + column * pairs_ * kPairBytes),
           .result = static_cast<std::int32_t*>(result) + column,
           .result_stride = Epilogue::staging_stride(layout_.columns),
           .rows = rows,
           .pairs = pairs_});
    }
  }

 private:
  const PairKernels& kernels_;
  std::int64_t depth_;
  std::int64_t pairs_;
  Layout layout_{};
};

}  // namespace

std::unique_ptr<NarrowKernel> make_pair_kernel(const NarrowProblem& problem) {
  return std::make_unique<PairKernel>(problem);
}

}  // namespace tinforge::cpu
