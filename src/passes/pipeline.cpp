#include "passes/pipeline.hpp"

#include "passes/layer_table.hpp"

namespace tinforge {

LayerGraph to_layers(const Graph& graph, const PassOptions& options) {
  return lower_plainly(graph, options);
}

}  // namespace tinforge
