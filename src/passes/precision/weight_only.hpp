#pragma once

#include "passes/rewriter.hpp"

namespace tinforge {

/// A matmul of floats by dequantised weights becomes one that holds their quantised values.
std::optional<Value> keep_weights_quantized(Rewriter& r, const Node& node);

}  // namespace tinforge
