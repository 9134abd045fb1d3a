#pragma once

#include "passes/rewriter.hpp"

namespace tinforge {

/// A product of floats by dequantised weights becomes one that holds their codes.
std::optional<Value> keep_weights_coded(Rewriter& r, const Node& node);

}  // namespace tinforge
