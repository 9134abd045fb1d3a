#pragma once

#include "backends/cpu/simd/decode.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// The weights of a coded product, in panels as Panels has them, but all of the full width.
class CodedPanels {
 public:
  explicit CodedPanels(const Layer& layer);

  /// The packed form of the codes, the scales or the zeros. Nothing for another input.
  std::optional<Tensor> pack(const Layer& layer, int input, const Tensor& buffer) const;
  /// Writes rows of the panel that starts at `column` as floats.
  void decode(const LaunchArgs& args, std::int64_t column, std::int64_t first_row,
              std::int64_t rows, float* weights) const;

 private:
  DecodeKernel decode_ = decode_kernel();
  std::int64_t width_;
  std::int64_t depth_;
  bool has_four_bits_;
  std::int64_t scale_rows_;
  std::int64_t zero_rows_;
};

}  // namespace tinforge::cpu
