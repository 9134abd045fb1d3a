#pragma once

#include <cstdint>

namespace tinforge::cpu {

/// result = bias + left [rows,K] * right [K,columns] in float64, with any strides.
struct DoubleGemm {
  struct Matrix {
    const double* data;
    std::int64_t row_stride;
    std::int64_t column_stride;
  };

  Matrix left;
  Matrix right;
  const double* bias;  ///< May be null.
  double* result;      ///< Dense.
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t k_size;
};

void multiply_doubles(const DoubleGemm& gemm);

}  // namespace tinforge::cpu
