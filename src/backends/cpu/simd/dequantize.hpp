#pragma once

#include <cstdint>

namespace tinforge::cpu {

/// Rows of one panel of quantised weights, which share their scales and zero points. A 4-bit row
/// has the panel's first half in the low bits of its bytes, and the second in the high bits.
struct QuantizedRows {
  const std::uint8_t* quantized;
  bool has_four_bits;
  const float* scales;
  const float* zeros;
  std::int64_t rows;
};

/// Writes (quantized - zero) * scale, as dense rows of GemmKernels::panel_columns.
using DequantizeKernel = void (*)(const QuantizedRows& panel, float* weights);
DequantizeKernel dequantize_kernel();

}  // namespace tinforge::cpu
