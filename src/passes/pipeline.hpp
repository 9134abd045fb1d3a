#pragma once

#include "ir/capabilities.hpp"
#include "ir/layer.hpp"
#include "passes/precision/policy.hpp"

namespace tinforge {

struct PassOptions {
  Capabilities capabilities;
  PrecisionPolicy precision;
};

/// Runs the passes from graph to graph.
Graph simplify(const Graph& source, const Capabilities& capabilities);

/// Runs every pass, and groups the nodes into layers.
LayerGraph to_layers(const Graph& graph, const PassOptions& options);

}  // namespace tinforge
