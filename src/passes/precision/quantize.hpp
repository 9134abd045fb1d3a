#pragma once

#include <vector>

#include "ir/capabilities.hpp"
#include "ir/layer.hpp"
#include "passes/precision/policy.hpp"

namespace tinforge {

/// The products and convolutions with float weights that are worth multiplying in 8 bits.
std::vector<const Node*> quantizable_nodes(const Graph& graph);
/// For each channel of such a node's operand, the largest weight that it meets.
std::vector<float> largest_weights(const Node& node);

/// Quantises those of them that the policy has a range for and does not widen. float8 is only
/// rounded, and multiplied in floats.
Graph quantize(const Graph& graph, const Capabilities& capabilities, const PrecisionPolicy& policy);

/// Whether the layer is a product or convolution of 8-bit operands.
bool multiplies_bytes(const Layer& layer);
/// How many roundings to 8-bit codes no such layer reads.
std::int64_t count_unabsorbed_pairs(const LayerGraph& graph);

}  // namespace tinforge
