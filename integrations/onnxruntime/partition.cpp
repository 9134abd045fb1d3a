// Tinforge judges a node by its inputs' types and shapes, which it knows only once the nodes before
// it are supported or cut off. So grouping and asking repeat, until every group is accepted.
#include "partition.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "tinforge/onnx.hpp"

namespace tinforge::ort {
namespace {

// Numbers the nodes in stages that are by turns left and taken, each as early as its inputs allow.
// No edge leads to an earlier stage, so each taken one is a group.
std::vector<Group> find_groups(const std::vector<HostNode>& nodes) {
  std::unordered_map<std::string, std::size_t> stage_of;
  std::vector<Group> groups;
  for (std::size_t position = 0; position < nodes.size(); ++position) {
    const HostNode& node = nodes[position];
    std::size_t stage = 0;
    for (const std::string& name : node.reads) stage = std::max(stage, stage_of[name]);
    const bool is_taken = node.refusal.empty();
    if (is_taken != (stage % 2 == 1)) ++stage;
    for (const std::string& name : node.proto.output()) stage_of[name] = stage;
    if (!is_taken) continue;
    groups.resize(std::max(groups.size(), stage / 2 + 1));
    groups[stage / 2].push_back(position);
  }
  return groups;
}

// The host packs elements that are narrower than a byte, and Tinforge does not.
bool can_cross(const onnx::ValueInfoProto& value) {
  using enum DataType;
  constexpr std::array kPacked{float4_e2m1fn, int4, uint4, int2, uint2};
  try {
    const DataType type = type_of_onnx_code(value.type().tensor_type().elem_type());
    return std::ranges::count(kPacked, type) == 0;
  } catch (const ModelError&) {
    return false;
  }
}

bool refuse_at_edges(HostGraph& graph, const Group& group, const onnx::GraphProto& part) {
  std::unordered_set<std::string> stuck;
  for (const auto* values : {&part.input(), &part.output()}) {
    for (const onnx::ValueInfoProto& value : *values) {
      if (!can_cross(value)) stuck.insert(value.name());
    }
  }
  for (const std::size_t position : group) {
    HostNode& node = graph.nodes[position];
    const auto refuse_for = [&](const std::string& name) {
      if (stuck.contains(name)) node.refusal = "'" + name + "' is not a tensor that can be shared";
    };
    std::ranges::for_each(node.reads, refuse_for);
    std::ranges::for_each(node.proto.output(), refuse_for);
  }
  return !stuck.empty();
}

std::vector<UnsupportedNode> unsupported_in(const Part& part, const EngineOptions& options) {
  const std::string bytes = part.model.SerializeAsString();
  try {
    return find_unsupported_nodes(OnnxInMemory{bytes, part.external_data}, options);
  } catch (const ModelError& error) {
    return {{.reason = error.what()}};
  }
}

// Otherwise it has refused at least one of the nodes.
bool is_accepted(HostGraph& graph, const Group& group, const EngineOptions& options) {
  const Part part = graph.part_of(group);
  if (refuse_at_edges(graph, group, part.model.graph())) return false;
  const std::vector<UnsupportedNode> found = unsupported_in(part, options);
  for (const UnsupportedNode& one : found) {
    for (const std::size_t position : one.index ? Group{group[*one.index]} : group)
      graph.nodes[position].refusal = one.reason.empty() ? "it is not supported" : one.reason;
  }
  return found.empty();
}

}  // namespace

std::vector<Group> partition(HostGraph& graph, const EngineOptions& options) {
  std::set<Group> accepted;
  while (true) {
    std::vector<Group> groups = find_groups(graph.nodes);
    // A refusal changes the later groups, so they wait for the next round.
    const bool is_settled = std::ranges::all_of(groups, [&](const Group& group) {
      if (!accepted.contains(group) && !is_accepted(graph, group, options)) return false;
      accepted.insert(group);
      return true;
    });
    if (is_settled) return groups;
  }
}

bool supports_parent_of(Ort::ConstGraph subgraph, const EngineOptions& options) {
  const HostGraph graph = HostGraph::around(subgraph);
  const Part part = graph.part_of({0});
  // Its sequences may well stay within a group.
  const auto is_about_a_node = [](const UnsupportedNode& one) { return one.index.has_value(); };
  return graph.nodes[0].refusal.empty() &&
         std::ranges::none_of(unsupported_in(part, options), is_about_a_node);
}

}  // namespace tinforge::ort
