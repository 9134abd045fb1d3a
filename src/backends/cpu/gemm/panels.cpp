// Packs a GEMM's right operand into panels as wide as the microkernel, so that it reads them in
// order. Weights are packed once, at load.

#include "backends/cpu/gemm/panels.hpp"

#include <algorithm>

#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {

Panels::Panels(std::int64_t k_size, std::int64_t columns)
    : kernels_(&gemm_kernels()), k_size_(k_size), columns_(columns) {}

void Panels::pack(const float* source, std::int64_t k_stride, std::int64_t column_stride,
                  float* packed) const {
  // A band of a row-major source stays in cache while all panels take their part of it.
  const std::int64_t band = column_stride == 1 ? 32 : 256;
  for (std::int64_t first = 0; first < k_size_; first += band) {
    for (std::int64_t column = 0; column < columns_; column += kernels_->panel_columns) {
      const TileSize size{std::min(band, k_size_ - first),
                          std::min(kernels_->panel_columns, columns_ - column)};
      const std::int64_t stride = round_up(size.columns, kernels_->lanes);
      kernels_->pack(source + first * k_stride + column * column_stride, k_stride, column_stride,
                     size, packed + column * k_size_ + first * stride, stride);
    }
  }
}

Rows Panels::panel(const float* packed, std::int64_t column, std::int64_t first_k) const {
  std::int64_t stride = kernels_->panel_columns;
  if (columns_ - column < stride) stride = round_up(columns_ - column, kernels_->lanes);
  return {packed + column * k_size_ + first_k * stride, stride};
}

void Panels::multiply(PanelGemm gemm, const float* packed, std::int64_t column) const {
  for (const std::int64_t end = column + gemm.columns; column < end; column += gemm.columns) {
    gemm.right = panel(packed, column);
    if (gemm.rows == 1 && end - column >= kernels_->row_columns) {
      gemm.columns = kernels_->row_columns;
      kernels_->multiply_row(gemm, kernels_->panel_columns * k_size_);
    } else {
      gemm.columns = std::min(kernels_->panel_columns, end - column);
      kernels_->multiply(gemm);
    }
    if (gemm.start.data != nullptr) gemm.start.data += gemm.columns;
    gemm.result = gemm.result.at(0, gemm.columns);
  }
}

// Each thread takes one run of whole panels, so that it has the new pages to itself.
Tensor pack_panels(const RightOperand& operand, const float* elements, Team team) {
  const Panels panels(operand.k_size(), operand.columns());
  const std::int64_t count = element_count(operand.batch_shape());
  Tensor packed = uninitialised_tensor(DataType::float32, {count, panels.size()});
  if (packed.size() == 0) return packed;
  team = team.sized_for(static_cast<double>(packed.size()));
  const std::int64_t width = round_up(ceil_div(operand.columns(), std::int64_t{team.size()}),
                                      gemm_kernels().panel_columns);
  const std::int64_t runs = ceil_div(operand.columns(), width);
  float* target = packed.values<float>().data();
  team.run(count * runs, nullptr, 0, [&](std::int64_t task, std::byte*) {
    const std::int64_t matrix = task / runs;
    const std::int64_t column = task % runs * width;
    const float* source =
        elements + reference::offset_at(matrix, operand.batch_shape(), operand.strides);
    Panels(operand.k_size(), std::min(width, operand.columns() - column))
        .pack(source + column * operand.strides.back(), operand.strides[operand.strides.size() - 2],
              operand.strides.back(), target + matrix * panels.size() + column * operand.k_size());
  });
  return packed;
}

}  // namespace tinforge::cpu
