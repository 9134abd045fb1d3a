#pragma once

#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Steps with scalars, as in quantising and dequantising, move before a reshape of a transpose. The
/// layers on either side can then agree on a layout, as they would without those steps.
std::optional<Value> quantize_before_reordering(Rewriter& r, const Node& node);

/// A max pool of dequantised bytes takes the bytes, if their values rise with them.
std::optional<Value> pool_before_dequantizing(Rewriter& r, const Node& node);

/// Bytes that are dequantised, moved and quantised to themselves again are moved as bytes.
std::optional<Value> drop_requantization(Rewriter& r, const Node& node);

/// A quantisation moves before the concatenations and repeats that feed it, so that each part can
/// be the epilogue of the layer that makes it.
std::optional<Value> quantize_before_joining(Rewriter& r, const Node& node);

}  // namespace tinforge

#pragma GCC visibility pop
