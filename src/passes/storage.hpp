#pragma once

#include "ir/capabilities.hpp"
#include "ir/layer.hpp"
#include "passes/precision/policy.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Stores in 16 bits the float32 operands of matmuls, convolutions and attention, and their
/// results, unless their values are known not to fit. Programs still compute in float32.
void store_in_half(LayerGraph& graph, const Capabilities& capabilities,
                   const PrecisionPolicy& policy);

/// Stores each constant right operand of a matmul with K contiguous.
void transpose_weights(LayerGraph& graph);

}  // namespace tinforge

#pragma GCC visibility pop
