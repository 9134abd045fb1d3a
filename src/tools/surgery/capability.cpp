#include "tools/surgery/capability.hpp"

#include "base/error.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/unsupported_parts.hpp"

namespace tinforge {
namespace {

// The importer starts each refusal with the node's name, so the names say where the nodes are.
constexpr std::string_view kNodeMark = "node '@";

void name_by_position(edit::Graph& graph) {
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    graph.nodes[i].name = fmt::format("@{}", i);
    for (edit::Attribute& attribute : graph.nodes[i].attributes) {
      for (edit::Graph& inner : attribute.graphs) {
        edit::for_each_graph(inner, [&](edit::Graph& one) {
          for (edit::Node& node : one.nodes) node.name = fmt::format("@{}/{}", i, node.label());
        });
      }
    }
  }
}

Refusal parse_refusal(const std::string& line, std::size_t node_count) {
  if (!line.starts_with(kNodeMark)) return {std::nullopt, line};
  std::size_t digits = 0;
  const std::size_t node = std::stoull(line.substr(kNodeMark.size()), &digits);
  const std::string rest = line.substr(kNodeMark.size() + digits);
  if (node >= node_count) return {std::nullopt, line};
  return {node, rest.starts_with('/') ? "its node '" + rest.substr(1)
                                      : rest.substr(rest.find("): ") + 3)};
}

}  // namespace

std::vector<Refusal> find_refusals(edit::Model model, const edit::Names& plugins) {
  const auto try_import = [loaded = load_plugins(plugins)](const edit::Model& one) {
    import_source({SourceKind::onnx, edit::to_onnx(one), loaded}, {});
  };
  const edit::Model named = model;
  name_by_position(model.graph);
  std::vector<Refusal> refusals;
  try {
    try_import(model);
  } catch (const NeedsInputs&) {
    // Such a model is compiled at its first run.
  } catch (const UnsupportedParts& error) {
    for (const std::string& part : error.parts) {
      refusals.push_back(parse_refusal(part, model.graph.nodes.size()));
    }
  } catch (const UnsupportedError& error) {
    refusals.push_back({std::nullopt, error.what()});
  } catch (const ModelError&) {
    // The same error again, with the user's names in it.
    try_import(named);
    throw;
  }
  return refusals;
}

std::vector<Partition> partition_model(const edit::Model& model,
                                       const std::vector<Refusal>& refusals) {
  std::vector<bool> is_supported(model.graph.nodes.size(), true);
  for (const Refusal& refusal : refusals) {
    if (refusal.node) is_supported[*refusal.node] = false;
  }
  std::vector<Partition> partitions;
  std::set<std::size_t> nodes;
  for (std::size_t i = 0; i < is_supported.size(); ++i) {
    nodes.insert(i);
    if (i + 1 < is_supported.size() && is_supported[i + 1] == is_supported[i]) continue;
    partitions.push_back({*nodes.begin(), i, is_supported[i],
                          edit::with_graph(model, edit::subgraph_of(model.graph, nodes))});
    nodes.clear();
  }
  return partitions;
}

}  // namespace tinforge
