#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.hpp"

namespace tinforge {

/// The model's tensors that a layer's output stands for.
struct Counterpart {
  std::vector<std::string> tensors;
  /// Their reference values, laid out as the layer stores them.
  Tensor expected;
  double error = 0;
};

/// Of the `names` in `reference`, the one nearest to `found` in any order of its axes. Nothing if
/// none has its size and kind.
std::optional<Counterpart> nearest_tensor(const Tensor& found,
                                          const std::vector<std::string>& names,
                                          const TensorMap& reference);

/// The same for several side by side along the last axis, as merged matmuls store them.
std::optional<Counterpart> nearest_columns(const Tensor& found, std::vector<std::string> names,
                                           const TensorMap& reference);

}  // namespace tinforge
