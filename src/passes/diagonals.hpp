#pragma once

#include <optional>

#include "tinforge/tensor.hpp"

namespace tinforge {

/// Where the rows and columns of a matrix, which is not empty, lie in a tensor.
struct MatrixLayout {
  std::int64_t offset;
  Ints extents;
  Ints strides;

  auto operator<=>(const MatrixLayout&) const = default;
};

/// The matrix's elements by row - column + columns - 1, if it is a Toeplitz matrix.
std::optional<Tensor> diagonals_of(const Tensor& elements, const MatrixLayout& matrix);

}  // namespace tinforge
