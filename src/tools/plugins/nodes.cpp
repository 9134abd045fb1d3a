#include "tools/plugins/nodes.hpp"

#include "frontend/onnx/edit/graph.hpp"
#include "plugins/plugins.hpp"

namespace tinforge {

void set_plugin_nodes_apart(edit::Model& model, const edit::Names& libraries) {
  constexpr const char* kDomain = "tinforge.plugin";
  if (libraries.empty()) return;
  const Plugins plugins(libraries);
  model.opsets.push_back({kDomain, 1});
  edit::for_each_graph(model.graph, [&](edit::Graph& graph) {
    for (edit::Node& node : graph.nodes) {
      if (node.is_standard() && plugins.has(node.op)) node.domain = kDomain;
    }
  });
}

}  // namespace tinforge
