#pragma once

#include <vector>

#include "ir/capabilities.hpp"
#include "ir/layer.hpp"
#include "passes/precision/policy.hpp"

namespace tinforge {

/// The products and convolutions with float weights that are worth multiplying in 8 bits.
std::vector<const Node*> quantizable_nodes(const Graph& graph);

/// As much of such a node's weights as decides how they round.
struct WeightSummary {
  std::int64_t taps;            ///< A convolution's; 1 for a product.
  std::vector<float> largest;   ///< [result's channels, operand's channels], over the taps.
  std::vector<double> squares;  ///< Their sum for each of the operand's channels.
};
WeightSummary summarize_weights(const Node& node);

/// Quantises those of them that the policy has a range for and does not widen. float8 is only
/// rounded, and multiplied in floats.
Graph quantize(const Graph& graph, const Capabilities& capabilities, const PrecisionPolicy& policy);

/// Whether the layer is a product or convolution of 8-bit operands.
bool multiplies_bytes(const Layer& layer);
/// How many roundings to 8-bit codes no such layer reads.
std::int64_t count_unabsorbed_pairs(const LayerGraph& graph);

}  // namespace tinforge
