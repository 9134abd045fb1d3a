#pragma once

#include <string_view>

#include "jit/engine_core.hpp"

namespace tinforge {

/// "25%", or a size such as "512MiB". TensorRT's -1 (automatic) and -2 (off) keep all. Throws
/// InputError.
WeightBudget parse_weight_budget(std::string_view text);

struct StreamedWeights {
  std::size_t bytes = 0;
  /// The device memory that each context has for them.
  std::size_t buffer_bytes = 0;
};

/// Of the profiles' plans.
StreamedWeights streamed_weights(const EngineCore& engine);

}  // namespace tinforge
