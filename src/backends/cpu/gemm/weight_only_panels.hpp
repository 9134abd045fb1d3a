#pragma once

#include "backends/cpu/simd/digit_gemv.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// Whether the layer multiplies float32 by a matrix of 16-bit weights.
bool has_half_weights(const Layer& layer);

/// The quantised or 16-bit weights of a float32 GEMM, in panels as Panels has them, but all of the
/// full width.
class WeightOnlyPanels {
 public:
  static bool suits(const Layer& layer) {
    return layer.as<op::WeightOnlyMatMul>() != nullptr || has_half_weights(layer);
  }
  explicit WeightOnlyPanels(const Layer& layer);

  /// The packed form of the weights, the scales or the zeros. Nothing for another input.
  std::optional<Tensor> pack(const Layer& layer, int input, const Tensor& buffer) const;
  /// Whether they suit DigitKernels.
  bool takes_digits() const;
  /// The one that starts at `column`.
  CompactPanel panel(const LaunchArgs& args, std::int64_t column) const;

 private:
  std::int64_t width_;
  std::int64_t k_size_;
  DataType type_;
  std::int64_t scale_rows_;
  std::int64_t zero_rows_;
  std::vector<float> levels_;
};

}  // namespace tinforge::cpu
