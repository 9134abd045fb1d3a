#include "tools/locate/layer_map.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "frontend/onnx/edit/graph.hpp"

namespace tinforge {
namespace {

using Positions = std::unordered_map<std::string, std::vector<std::size_t>>;

// A node inside a function is named for the call, a slash and itself.
void add_nodes(std::string label, const Positions& by_label, std::set<std::size_t>& nodes) {
  while (!by_label.contains(label)) {
    if (label.find('/') == std::string::npos) return;
    label.resize(label.rfind('/'));
  }
  nodes.insert(by_label.at(label).begin(), by_label.at(label).end());
}

DataType narrowest_type(const Layer& layer) {
  std::optional<DataType> narrowest;
  for (const auto* operands : {&layer.inputs, &layer.outputs}) {
    for (const Operand& operand : *operands) {
      const DataType type = operand.dtype;
      const bool counts = is_float(type) || (size_of(type) == 1 && type != DataType::boolean);
      if (counts && (!narrowest || size_of(type) < size_of(*narrowest))) narrowest = type;
    }
  }
  return narrowest.value_or(layer.outputs.empty() ? DataType::int64 : layer.outputs[0].dtype);
}

void add_results(const edit::Graph& graph, const std::set<std::size_t>& nodes,
                 const Positions& readers, const TensorMap& reference,
                 LayerCandidates& candidates) {
  const auto is_outside = [&](std::size_t reader) { return !nodes.contains(reader); };
  for (const std::size_t node : nodes | std::views::reverse) {
    for (const std::string& name : graph.nodes[node].outputs) {
      if (!reference.contains(name)) continue;
      const bool leaves =
          !readers.contains(name) || std::ranges::any_of(readers.at(name), is_outside);
      (leaves ? candidates.leaving : candidates.inner).push_back(name);
    }
  }
}

}  // namespace

LayerMap::LayerMap(const Plan& plan, const edit::Graph& graph, const TensorMap& reference)
    : candidates(plan.steps.size()) {
  Positions by_label;
  Positions readers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const edit::Node& node = graph.nodes[i];
    by_label[node.label()].push_back(i);
    if (node.is("Shape") || node.is("Size")) continue;
    for (const std::string& name : edit::names_read(node)) readers[name].push_back(i);
  }
  std::unordered_map<int, int> writers;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Layer& layer = plan.graph.layers[i];
    const Step& step = plan.steps[i];
    LayerError& entry = layers.emplace_back(step.name, summary_of(layer), layer.sources,
                                            to_string(step.config), narrowest_type(layer));
    for (const std::string& source : layer.sources) add_nodes(source, by_label, entry.nodes);
    for (const Operand& input : layer.inputs) {
      if (writers.contains(input.buffer)) entry.feeders.insert(writers.at(input.buffer));
    }
    for (const Operand& output : layer.outputs) {
      if (writers.contains(output.buffer)) {
        candidates[*entry.feeders.insert(writers.at(output.buffer)).first].is_last_writer = false;
      }
      writers[output.buffer] = i;
    }
    add_results(graph, entry.nodes, readers, reference, candidates[i]);
  }
  for (const BufferPort& port : plan.graph.outputs) {
    if (writers.contains(port.buffer) && reference.contains(port.name)) {
      candidates[writers.at(port.buffer)].output = port.name;
    }
  }
}

}  // namespace tinforge
