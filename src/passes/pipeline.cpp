#include "passes/pipeline.hpp"

#include "passes/fusion/fusion.hpp"
#include "passes/layer_table.hpp"
#include "passes/patterns.hpp"
#include "passes/storage.hpp"

namespace tinforge {

Graph simplify(const Graph& source, const Capabilities& capabilities,
               const std::set<std::string>& skipped) {
  Graph graph = Rewriter::apply(source, capabilities);
  const auto apply = [&](auto pattern, const std::string& knob = "") {
    if (!skipped.contains(knob)) graph = Rewriter::apply(graph, capabilities, pattern);
  };
  apply(recover_gelu, "recover_gelu");
  apply(recover_attention);
  apply(expand_composites);
  apply(flatten_product, "flatten_products");
  apply(fold_into_weights, "fold_scales");
  apply(merge_products, "merge_products");
  apply(convolution_as_product, "conv_as_product");
  apply(widen_channels, "widen_channels");
  apply(split_long_reduction, "split_reductions");
  return graph;
}

LayerGraph to_layers(const Graph& graph, const PassOptions& options) {
  const Capabilities& capabilities = options.capabilities;
  if (!capabilities.optimizes) return lower_plainly(graph, options);
  LayerGraph layers = fuse(simplify(graph, capabilities, options.skipped), options);
  if (!options.skipped.contains("fuse_epilogues")) attach_epilogues(layers);
  if (options.precision.storage_type && capabilities.gains_from_half)
    store_in_half(layers, *options.precision.storage_type);
  if (capabilities.wants_transposed_weights && !options.skipped.contains("transpose_weights")) {
    transpose_weights(layers);
  }
  return layers;
}

}  // namespace tinforge
