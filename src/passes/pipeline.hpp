#pragma once

#include <set>
#include <string>

#include "ir/capabilities.hpp"
#include "ir/layer.hpp"
#include "passes/precision/policy.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct PassOptions {
  Capabilities capabilities;
  PrecisionPolicy precision;
  /// The knobs that are off.
  std::set<std::string> skipped;
  /// Whether outputs hold zeros for padded tokens.
  bool zeroes_padding = false;
  /// The sizes that layers will be tuned for, as far as they are known.
  Sizes typical;

  std::optional<std::int64_t> typical_of(const Dim& size) const;
};

/// Runs the passes that come before quantisation. Calibration measures the operands of this graph's
/// matmuls and convolutions.
Graph canonicalize(const Graph& source, const PassOptions& options);
/// Runs all the passes from graph to graph.
Graph simplify(const Graph& source, const PassOptions& options);

/// Runs every pass, and groups the nodes into layers.
LayerGraph to_layers(const Graph& graph, const PassOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
