#pragma once

#include "ir/layer.hpp"

namespace tinforge {

/// Stores in `half` the float32 operands of products, convolutions and attention, and their
/// results, unless their values are known not to fit. Programs still compute in float32.
void store_in_half(LayerGraph& graph, DataType half);

/// Stores each constant right operand of a product with its inner axis contiguous.
void transpose_weights(LayerGraph& graph);

}  // namespace tinforge
