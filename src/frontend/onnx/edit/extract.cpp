#include "frontend/onnx/edit/extract.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"

namespace tinforge::edit {
namespace {

constexpr std::size_t kMostSuggestions = 5;

bool gives_no_tensor(const Node& node) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"SequenceConstruct", "SequenceEmpty", "SequenceErase",
                                              "SequenceInsert", "SequenceMap", "SplitToSequence",
                                              "Optional"},
      [&](std::string_view op) { return node.is(op); });
}

void complete(std::vector<Declaration>& wanted, const Graph& graph) {
  const NameSet defined = names_defined(graph);
  const Declarations known(graph);
  NameSet seen;
  for (Declaration& one : wanted) {
    require_tensor(defined, one.name);
    if (!seen.insert(one.name).second) fail<InputError>("tensor '{}' is named twice", one.name);
    const Type given = one.type;
    one = known[one.name];
    if (given.code != kUnknown) one.type.code = given.code;
    if (given.shape) one.type.shape = given.shape;
  }
}

// Keeps what the old outputs said, for those that become inner tensors.
void replace_outputs(Graph& graph, std::vector<Declaration> outputs) {
  NameSet declared;
  for (const auto* list : {&graph.values, &graph.inputs}) {
    for (const Declaration& one : *list) declared.insert(one.name);
  }
  for (Declaration& old : graph.outputs) {
    if (declared.insert(old.name).second) graph.values.push_back(std::move(old));
  }
  graph.outputs = std::move(outputs);
  NameSet ports;
  for (const Declaration& output : graph.outputs) ports.insert(output.name);
  std::erase_if(graph.values, [&](const Declaration& one) { return ports.contains(one.name); });
}

NameSet reads_of(const Graph& graph, const std::function<bool(std::size_t node)>& counts) {
  NameSet names;
  for (const Declaration& output : graph.outputs) names.insert(output.name);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!counts(i)) continue;
    for (std::string& name : names_read(graph.nodes[i])) names.insert(std::move(name));
  }
  return names;
}

}  // namespace

void require_tensor(const NameSet& defined, const std::string& name) {
  if (defined.contains(name)) return;
  std::set<std::string> alike;
  for (const std::string& other : defined) {
    if (other.find(name) != std::string::npos) alike.insert(other);
  }
  if (alike.empty()) fail<InputError>("the model has no tensor named '{}'", name);
  while (alike.size() > kMostSuggestions) alike.erase(std::prev(alike.end()));
  fail<InputError>("the model has no tensor named '{}'; it has '{}'", name,
                   fmt::join(alike, "', '"));
}

Names computed_tensors(const Graph& graph) {
  const Declarations known(graph);
  Names names;
  NameSet seen{""};
  for (const Node& node : graph.nodes) {
    if (node.is("Constant") || gives_no_tensor(node)) continue;
    for (const std::string& name : node.outputs) {
      if (known[name].is_tensor() && seen.insert(name).second) names.push_back(name);
    }
  }
  for (const Declaration& output : graph.outputs) {
    if (seen.insert(output.name).second) names.push_back(output.name);
  }
  return names;
}

void set_outputs(Graph& graph, const Names& names) {
  std::vector<Declaration> outputs;
  for (const std::string& name : names) outputs.push_back({name});
  complete(outputs, graph);
  replace_outputs(graph, std::move(outputs));
}

void extract(Graph& graph, std::vector<Declaration> inputs, std::vector<Declaration> outputs) {
  complete(inputs, graph);
  complete(outputs, graph);
  NameSet cuts;
  for (const Declaration& input : inputs) cuts.insert(input.name);
  const auto is_cut = [&](const auto& part) { return cuts.contains(part.name); };
  replace_outputs(graph, std::move(outputs));
  // A node may still be needed for another of its results.
  NameSource source(graph);
  for (Node& node : graph.nodes) {
    for (std::string& name : node.outputs) {
      if (cuts.contains(name)) name = source.fresh(name + "_unused");
    }
  }
  std::erase_if(graph.initializers, is_cut);
  std::erase_if(graph.values, is_cut);
  remove_unused(graph);
  const NameSet read = reads_of(graph, [](std::size_t) { return true; });
  for (Declaration& old : graph.inputs) {
    if (read.contains(old.name) && !is_cut(old)) inputs.push_back(std::move(old));
  }
  graph.inputs = std::move(inputs);
}

Graph subgraph_of(const Graph& graph, const std::set<std::size_t>& nodes) {
  const NameSet wanted_outside = reads_of(graph, [&](std::size_t i) { return !nodes.contains(i); });
  NameSet available = constant_names(graph);
  NameSet read;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  for (const std::size_t i : nodes) {
    available.insert(graph.nodes.at(i).outputs.begin(), graph.nodes[i].outputs.end());
  }
  for (const std::size_t i : nodes) {
    for (const std::string& name : names_read(graph.nodes[i])) {
      if (read.insert(name).second && !available.contains(name)) inputs.push_back({name});
    }
  }
  for (const std::size_t i : nodes) {
    const Names& results = graph.nodes[i].outputs;
    const bool is_dead = std::ranges::none_of(results, [&](const std::string& name) {
      return read.contains(name) || wanted_outside.contains(name);
    });
    for (const std::string& name : results) {
      if (!name.empty() && (is_dead || wanted_outside.contains(name))) outputs.push_back({name});
    }
  }
  Graph part = graph;
  extract(part, std::move(inputs), std::move(outputs));
  return part;
}

std::set<std::size_t> find_nodes(const Graph& graph, const Names& labels) {
  std::unordered_multimap<std::string, std::size_t> by_label;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) by_label.emplace(graph.nodes[i].label(), i);
  std::set<std::size_t> nodes;
  for (std::string label : labels) {
    // A node in a function is named after the call, then a slash.
    while (!by_label.contains(label) && label.find('/') != std::string::npos) {
      label.erase(label.rfind('/'));
    }
    const auto [first, last] = by_label.equal_range(label);
    for (const auto& [name, node] : std::ranges::subrange(first, last)) nodes.insert(node);
  }
  return nodes;
}

void declare_like(Graph& graph, const TensorMap& values) {
  for (auto* ports : {&graph.inputs, &graph.outputs}) {
    for (Declaration& port : *ports) {
      if (values.contains(port.name)) port.type = type_of(values.at(port.name));
    }
  }
}

void freeze_inputs(Graph& graph, const TensorMap& values) {
  for (const Declaration& input : true_inputs(graph)) {
    if (!values.contains(input.name)) continue;
    graph.initializers.push_back(make_constant(input.name, values.at(input.name)));
    std::erase_if(graph.inputs, [&](const Declaration& one) { return one.name == input.name; });
  }
}

}  // namespace tinforge::edit
