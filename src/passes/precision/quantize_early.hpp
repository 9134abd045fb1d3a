#pragma once

#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Bytes that are dequantised, moved and quantised to themselves again are moved as bytes.
std::optional<Value> drop_requantization(Rewriter& r, const Node& node);

/// A quantisation moves before the concatenations and repeats that feed it, so that each part can
/// be the epilogue of the layer that makes it.
std::optional<Value> quantize_before_joining(Rewriter& r, const Node& node);

}  // namespace tinforge

#pragma GCC visibility pop
