#pragma once

#include <optional>

#include "ir/capabilities.hpp"
#include "ir/layer.hpp"

namespace tinforge {

struct PassOptions {
  Capabilities capabilities;
  /// float16 or bfloat16, if float32 tensors may be stored in it.
  std::optional<DataType> storage_type;
};

/// Runs the passes from graph to graph.
Graph simplify(const Graph& source, const Capabilities& capabilities);

/// Runs every pass, and groups the nodes into layers.
LayerGraph to_layers(const Graph& graph, const PassOptions& options);

}  // namespace tinforge
