#pragma once

#include "backends/tactic.hpp"

namespace tinforge::cuda {

/// Up to this many rows, a weight-only GEMM (see op::WeightOnlyMatMul) is bound by reading its
/// weights.
inline constexpr std::int64_t kMostWeightOnlyRows = 8;

/// The weight-only GEMM with its bias in the type of the result, as libraries want it.
Layer with_half_bias(Layer weight_only);
/// The same GEMM by its dequantised weights, which are not a constant.
Layer with_dequantized_weights(const Layer& weight_only);

/// The tactics of a weight-only GEMM whose rows may be many.
struct WeightOnlyParts {
  std::unique_ptr<Tactic> few_rows;
  /// It writes the weights to the start of scratch memory.
  std::unique_ptr<Tactic> dequantize;
  std::unique_ptr<Tactic> gemm;
};

std::unique_ptr<Tactic> make_weight_only_tactic(const Layer& weight_only, WeightOnlyParts parts);

}  // namespace tinforge::cuda
