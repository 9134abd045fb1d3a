#pragma once

#include <cstdint>

namespace tinforge::cpu {

/// Rows of one panel of coded weights, which share their scales and zeros. A row of 4-bit codes
/// has the panel's first half in the low bits of its bytes, and the second in the high bits.
struct CodedRows {
  const std::uint8_t* codes;
  bool has_four_bits;
  const float* scales;
  const float* zeros;
  std::int64_t rows;
};

/// Writes (code - zero) * scale, as dense rows of ProductKernels::panel_columns.
using DecodeKernel = void (*)(const CodedRows& coded, float* weights);
DecodeKernel decode_kernel();

}  // namespace tinforge::cpu
