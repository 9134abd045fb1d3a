#include "passes/pipeline.hpp"

#include "passes/fusion/fusion.hpp"
#include "passes/layer_table.hpp"
#include "passes/patterns.hpp"
#include "passes/storage.hpp"

namespace tinforge {

Graph simplify(const Graph& source, const Capabilities& capabilities) {
  Graph graph = Rewriter::apply(source, capabilities);
  for (const auto pattern :
       {recover_gelu, recover_attention, expand_composites, flatten_product, fold_into_weights,
        merge_products, convolution_as_product, widen_channels, split_long_reduction}) {
    graph = Rewriter::apply(graph, capabilities, pattern);
  }
  return graph;
}

LayerGraph to_layers(const Graph& graph, const PassOptions& options) {
  const Capabilities& capabilities = options.capabilities;
  if (!capabilities.optimizes) return lower_plainly(graph, options);
  LayerGraph layers = fuse(simplify(graph, capabilities), options);
  attach_epilogues(layers);
  if (options.precision.storage_type && capabilities.gains_from_half)
    store_in_half(layers, *options.precision.storage_type);
  if (capabilities.wants_transposed_weights) transpose_weights(layers);
  return layers;
}

}  // namespace tinforge
