// Weight-only quantisation for the blocked GEMM: 4- or 8-bit weights, their scales and their zero
// points are packed in panels, and dequantised one panel at a time.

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

Tensor two_to_a_byte(const Tensor& panels, std::int64_t width) {
  const std::int64_t half = width / 2;
  Tensor packed = uninitialised_tensor(DataType::uint8, {panels.size() / 2});
  const auto* quantized = static_cast<const std::uint8_t*>(panels.data());
  std::uint8_t* target = packed.values<std::uint8_t>().data();
  for (const std::uint8_t* row = quantized; row != quantized + panels.size(); row += width) {
    for (std::int64_t i = 0; i < half; ++i)
      *target++ = static_cast<std::uint8_t>(row[i] | row[half + i] << 4);
  }
  return packed;
}

}  // namespace

WeightOnlyPanels::WeightOnlyPanels(const Layer& layer)
    : width_(gemm_kernels().panel_columns),
      k_size_(layer.inputs[1].shape[0].value()),
      has_four_bits_(layer.inputs[1].dtype == DataType::uint4),
      scale_rows_(layer.inputs[operand::kScales].shape[0].value()),
      zero_rows_(layer.inputs[operand::kZeros].shape[0].value()) {}

std::optional<Tensor> WeightOnlyPanels::pack(const Layer& layer, int input,
                                             const Tensor& buffer) const {
  if (input != 1 && input != operand::kScales && input != operand::kZeros) return std::nullopt;
  const Tensor panels = in_panels(dense_weight(layer.inputs[input], buffer), width_);
  return input == 1 && has_four_bits_ ? two_to_a_byte(panels, width_) : panels;
}

void WeightOnlyPanels::dequantize(const LaunchArgs& args, std::int64_t column,
                                  std::int64_t first_row, std::int64_t rows, float* weights) const {
  const std::int64_t scale_block = k_size_ / scale_rows_;
  const std::int64_t zero_block = k_size_ / zero_rows_;
  for (std::int64_t row = first_row, end = 0; row < first_row + rows; row = end) {
    const std::int64_t scale = row / scale_block;
    const std::int64_t zero = row / zero_block;
    end = std::min({first_row + rows, (scale + 1) * scale_block, (zero + 1) * zero_block});
    const std::int64_t first_weight = column * k_size_ + row * width_;
    dequantize_(
        {static_cast<const std::uint8_t*>(args.inputs[1]) +
             (has_four_bits_ ? first_weight / 2 : first_weight),
         has_four_bits_, floats_of(args, operand::kScales) + column * scale_rows_ + scale * width_,
         floats_of(args, operand::kZeros) + column * zero_rows_ + zero * width_, end - row},
        weights + (row - first_row) * width_);
  }
}

}  // namespace tinforge::cpu
