#pragma once

#include "ir/layer.hpp"
#include "passes/precision/policy.hpp"
#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A matmul by one constant matrix of floats becomes one by weights of the policy's `weight_bits`,
/// unless the policy widens it.
std::optional<Value> quantize_weights(Rewriter& r, const Node& node, const PrecisionPolicy& policy);

/// The weights of a float32 matmul that the model has in 16 bits stay so. No result changes. The
/// layer's operands then have two types, which only the CPU's tactics take.
void keep_weights_in_half(LayerGraph& graph);

}  // namespace tinforge

#pragma GCC visibility pop
