#pragma once

#include <array>

#include "backends/cpu/simd/dequantize.hpp"

namespace tinforge::cpu {

inline constexpr std::int64_t kDigitBlock = 32;

/// Activations as whole multiples of `step`, in three signed bytes each, the lowest first.
struct DigitBlock {
  std::array<std::array<std::int8_t, kDigitBlock>, 3> digits;
  float step;
  float sum;  ///< Of the multiples.
};

/// One row by a panel of uint4, whose scales and zero points change only between such blocks.
struct DigitKernels {
  /// Returns false if an activation is not finite, or a block too small for a step.
  bool (*split)(const float* activations, std::int64_t count, DigitBlock* blocks);
  /// With the blocks in place of `gemm.left`, and the whole panel in place of `gemm.right`.
  void (*multiply)(const CompactPanel& panel, const DigitBlock* blocks, const PanelGemm& gemm);
};
const DigitKernels& digit_kernels();

}  // namespace tinforge::cpu
