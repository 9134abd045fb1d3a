#pragma once

// Exact GEMMs of 8-bit integers, held as pairs of int16. x86's instruction for pairs of bytes
// saturates, so processors without VNNI have no exact one for them. With it, a pair's 32 bits can
// hold four bytes instead.

#include <cstddef>
#include <cstdint>
#include <span>

namespace tinforge::cpu {

/// result [rows,columns] = left [rows,2 * pairs] * right [pairs,columns,2], for at most one panel
/// of columns, which are whole vectors.
struct PairGemm {
  const std::byte* left;
  /// Where each row starts, in bytes; or null if they are `left_stride` apart.
  const std::int64_t* row_offsets;
  std::int64_t left_stride;
  /// A row is runs of `run_pairs` pairs each, so many bytes from its start.
  std::span<const std::int64_t> run_offsets;
  std::int64_t run_pairs;
  const std::int16_t* right;
  std::int32_t* result;
  std::int64_t result_stride;
  std::int64_t rows;
  std::int64_t columns;
  /// What each column's accumulators start from.
  const std::int32_t* starts;
};

struct PairKernels {
  std::int64_t lanes;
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
