#pragma once

// Exact GEMMs of 8-bit integers, held as pairs of int16. x86's instruction for pairs of bytes
// saturates, so processors without VNNI have no exact one for them. With it, a pair's 32 bits can
// hold four bytes instead.

#include <cstdint>

namespace tinforge::cpu {

/// result [rows,panel_columns] = left [rows,2 * pairs] * right [pairs,panel_columns,2].
struct PairGemm {
  const std::int16_t* left;
  std::int64_t left_stride;
  const std::int16_t* right;
  std::int32_t* result;
  std::int64_t result_stride;
  std::int64_t rows;
  std::int64_t pairs;
  /// What each column's accumulators start from.
  const std::int32_t* starts;
};

struct PairKernels {
  std::int64_t panel_columns;
  void (*multiply)(const PairGemm& gemm);
  /// Each pair is four uint8 on the left, and four int8 on the right. Null without AVX-512's VNNI.
  void (*multiply_quads)(const PairGemm& gemm);
  /// Widens `count` bytes to int16.
  void (*widen_signed)(const void* source, std::int64_t count, void* target);
  void (*widen_unsigned)(const void* source, std::int64_t count, void* target);
  /// Makes int8 uint8, by adding 128.
  void (*shift_signed)(const void* source, std::int64_t count, void* target);
};
const PairKernels& pair_kernels();

}  // namespace tinforge::cpu
