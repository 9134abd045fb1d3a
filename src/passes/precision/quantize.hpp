#pragma once

#include <vector>

#include "passes/precision/policy.hpp"
#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The matmuls and convolutions with float weights that are worth multiplying in 8 bits.
std::vector<const Node*> quantizable_nodes(const Graph& graph);

/// The statistics of such a node's weights that decide their quantisation error.
struct WeightSummary {
  std::int64_t taps;            ///< A convolution's; 1 for a matmul.
  std::vector<float> largest;   ///< [result's channels, operand's channels], over the taps.
  std::vector<double> squares;  ///< Their sum for each of the operand's channels.
};
WeightSummary summarize_weights(const Node& node);

/// Quantises those of them that the policy has a range for and does not widen. Where the back end
/// cannot multiply float8, the values are rounded to it and multiplied as floats.
Graph quantize(const Graph& graph, const Capabilities& capabilities, const PrecisionPolicy& policy);

/// A positive factor for each channel, such as a quantisation scale, moves through ReLU and
/// additions into the constants before them.
std::optional<Value> fold_factors(Rewriter& r, const Node& node);

}  // namespace tinforge

#pragma GCC visibility pop
