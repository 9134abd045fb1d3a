#pragma once

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/team.hpp"
#include "base/tensor.hpp"

namespace tinforge::cpu {

/// A right operand [K,columns] as the kernels read it: panels of `panel_columns` columns one
/// after the other, each row-major. The last is only as many vectors wide as it needs.
class Panels {
 public:
  Panels(std::int64_t k_size, std::int64_t columns);

  /// In elements.
  std::int64_t size() const { return k_size_ * round_up(columns_, kernels_->lanes); }
  void pack(const float* source, std::int64_t k_stride, std::int64_t column_stride,
            float* packed) const;
  /// The panel that starts at `column`, from row `first_k` on.
  Rows panel(const float* packed, std::int64_t column, std::int64_t first_k = 0) const;
  /// Runs `gemm` for any number of columns, whose right operand starts at that panel.
  void multiply(PanelGemm gemm, const float* packed, std::int64_t column) const;

 private:
  const GemmKernels* kernels_;
  std::int64_t k_size_;
  std::int64_t columns_;
};

/// Right operands [batch...,K,columns] with any strides.
struct RightOperand {
  Ints shape;
  Ints strides;

  std::int64_t k_size() const { return shape[shape.size() - 2]; }
  std::int64_t columns() const { return shape.back(); }
  std::span<const std::int64_t> batch_shape() const {
    return std::span(shape).first(shape.size() - 2);
  }
};

/// Every matrix of the operand as Panels.
Tensor pack_panels(const RightOperand& operand, const float* elements, Team team);

}  // namespace tinforge::cpu
