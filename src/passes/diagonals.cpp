#include "passes/diagonals.hpp"

#include <algorithm>

namespace tinforge {

std::optional<Tensor> diagonals_of(const Tensor& elements, const MatrixLayout& matrix) {
  const auto bytes = static_cast<std::int64_t>(size_of(elements.type()));
  const std::int64_t columns = matrix.extents[1];
  Tensor diagonals(elements.type(), {matrix.extents[0] + columns - 1});
  for (std::int64_t row = 0; row < matrix.extents[0]; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t at = matrix.offset + row * matrix.strides[0] + column * matrix.strides[1];
      const auto* element = static_cast<const std::byte*>(elements.data()) + at * bytes;
      auto* known =
          static_cast<std::byte*>(diagonals.data()) + (row - column + columns - 1) * bytes;
      if (row == 0 || column == 0) std::copy_n(element, bytes, known);
      if (!std::equal(element, element + bytes, known)) return std::nullopt;
    }
  }
  return diagonals;
}

}  // namespace tinforge
