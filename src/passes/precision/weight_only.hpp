#pragma once

#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A matmul of floats by dequantised weights becomes one that keeps them in 4 or 8 bits.
std::optional<Value> keep_weights_quantized(Rewriter& r, const Node& node);

}  // namespace tinforge

#pragma GCC visibility pop
