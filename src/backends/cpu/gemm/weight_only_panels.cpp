// Compact weights for the blocked GEMM: those of 4, 8 or 16 bits, and any scales and zero points,
// are packed in panels, and decoded one panel at a time.

#include "backends/cpu/gemm/weight_only_panels.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

// [rows,columns] as [panels,rows,width], with zeros past the last column.
Tensor in_panels(const Tensor& matrix, std::int64_t width) {
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  const std::int64_t bytes = width_of(matrix.type());
  Tensor panels(matrix.type(), {ceil_div(columns, width), rows, width});
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; column += width) {
      std::memcpy(part_of<std::byte>(panels.data(), (column * rows + row * width) * bytes),
                  static_cast<const std::byte*>(matrix.data()) + (row * columns + column) * bytes,
                  std::min(width, columns - column) * bytes);
    }
  }
  return panels;
}

Tensor eight_to_a_word(const Tensor& panels) {
  const Ints& shape = panels.shape();
  const std::int64_t groups = ceil_div(shape[1], kRowsInWord);
  Tensor packed(DataType::uint32, {shape[0], groups, shape[2]});
  const auto* quantized = static_cast<const std::uint8_t*>(panels.data());
  for (std::int64_t panel = 0; panel < shape[0]; ++panel) {
    for (std::int64_t row = 0; row < shape[1]; ++row, quantized += shape[2]) {
      auto* words = static_cast<std::uint32_t*>(packed.data()) +
                    (panel * groups + row / kRowsInWord) * shape[2];
      const std::int64_t width = shape[2];
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i)
        words[i] |= std::uint32_t{quantized[i]} << shift_in_word(row);
    }
  }
  return packed;
}

}  // namespace

bool has_half_weights(const Layer& layer) {
  return layer.as<op::MatMul>() != nullptr && layer.inputs[0].dtype == DataType::float32 &&
         is_half(layer.inputs[1].dtype) && layer.inputs[1].shape.size() == 2 &&
         is_fixed_weight(layer.inputs[1]);
}

WeightOnlyPanels::WeightOnlyPanels(const Layer& layer)
    : width_(gemm_kernels().panel_columns),
      k_size_(layer.inputs[1].shape[0].value()),
      type_(layer.inputs[1].dtype),
      scale_rows_(is_half(type_) ? 0 : layer.inputs[operand::kScales].shape[0].value()),
      zero_rows_(is_half(type_) ? 0 : layer.inputs[operand::kZeros].shape[0].value()) {
  if (const auto* matmul = layer.as<op::WeightOnlyMatMul>())
    levels_.assign(matmul->levels.begin(), matmul->levels.end());
}

std::optional<Tensor> WeightOnlyPanels::pack(const Layer& layer, int input,
                                             const Tensor& buffer) const {
  if (input != 1 && (is_half(type_) || (input != operand::kScales && input != operand::kZeros)))
    return std::nullopt;
  const Tensor panels = in_panels(dense_weight(layer.inputs[input], buffer), width_);
  return input == 1 && type_ == DataType::uint4 ? eight_to_a_word(panels) : panels;
}

bool WeightOnlyPanels::takes_digits() const {
  return type_ == DataType::uint4 && levels_.empty() && k_size_ / scale_rows_ % kDigitBlock == 0 &&
         k_size_ / zero_rows_ % kDigitBlock == 0;
}

CompactPanel WeightOnlyPanels::panel(const LaunchArgs& args, std::int64_t column) const {
  const std::int64_t column_bytes =
      type_ == DataType::uint4 ? round_up(k_size_, kRowsInWord) / 2 : k_size_ * width_of(type_);
  const auto* weights = static_cast<const std::uint8_t*>(args.inputs[1]) + column * column_bytes;
  if (is_half(type_)) return {type_, weights};
  return {type_,
          weights,
          floats_of(args, operand::kScales) + column * scale_rows_,
          floats_of(args, operand::kZeros) + column * zero_rows_,
          k_size_ / scale_rows_,
          k_size_ / zero_rows_,
          levels_.empty() ? nullptr : levels_.data()};
}

}  // namespace tinforge::cpu
