#pragma once

#include "backends/cpu/simd/kernels.hpp"

namespace tinforge::cpu {

/// One panel of weights that have fewer than 32 bits, in rows of GemmKernels::panel_columns. An
/// integer stands for (quantized - zero) * scale. Rows of uint4 come in eights, as a word for each
/// column, whose bytes have the first four rows in their low bits and the others in their high
/// bits.
struct CompactPanel {
  DataType type;  ///< uint4, uint8, float16 or bfloat16.
  const std::uint8_t* weights;
  /// For integers: a row of each for so many rows of weights.
  const float* scales = nullptr;
  const float* zeros = nullptr;
  std::int64_t scale_block = 0;
  std::int64_t zero_block = 0;
  /// As in op::WeightOnlyMatMul, unless it is null.
  const float* levels = nullptr;
};

inline constexpr std::int64_t kRowsInWord = 8;
constexpr int shift_in_word(std::int64_t row) {
  return static_cast<int>((row & 3) * 8 + (row & 4));
}

/// A GEMM of up to so many rows decodes its weights in registers.
inline constexpr std::int64_t kMostDirectRows = 4;

struct CompactKernels {
  /// Writes rows of the panel as dense float32.
  void (*dequantize)(const CompactPanel& panel, std::int64_t first_row, std::int64_t rows,
                     float* weights);
  /// Multiplies by the whole panel, in place of `gemm.right`. If integers give a result that is not
  /// finite, it stores nothing and returns false: its zero points turn an infinity into a NaN.
  bool (*multiply)(const CompactPanel& panel, const PanelGemm& gemm);
  /// Converts 16-bit floats, `stride` apart, to dense float32. Rows are whole vectors.
  void (*widen)(DataType type, const void* source, std::int64_t stride, TileSize size,
                float* target);
};
const CompactKernels& compact_kernels();

}  // namespace tinforge::cpu
