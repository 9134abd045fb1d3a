#pragma once

#include "backends/cpu/simd/dequantize.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// The weights of a weight-only GEMM, in panels as Panels has them, but all of the full width.
class WeightOnlyPanels {
 public:
  explicit WeightOnlyPanels(const Layer& layer);

  /// The packed form of the quantised values, the scales or the zeros. Nothing for another input.
  std::optional<Tensor> pack(const Layer& layer, int input, const Tensor& buffer) const;
  /// Writes rows of the panel that starts at `column` as floats.
  void dequantize(const LaunchArgs& args, std::int64_t column, std::int64_t first_row,
                  std::int64_t rows, float* weights) const;

 private:
  DequantizeKernel dequantize_ = dequantize_kernel();
  std::int64_t width_;
  std::int64_t k_size_;
  bool has_four_bits_;
  std::int64_t scale_rows_;
  std::int64_t zero_rows_;
};

}  // namespace tinforge::cpu
