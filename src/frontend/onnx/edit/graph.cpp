#include "frontend/onnx/edit/graph.hpp"

#include <algorithm>
#include <queue>

#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"

namespace tinforge::edit {
namespace {

void for_each_subgraph(auto& node, const auto& visit) {
  for (auto& attribute : node.attributes) {
    for (auto& graph : attribute.graphs) visit(graph);
  }
}

// What its nodes and outputs read, whoever defines it.
Names all_reads(const Graph& graph) {
  Names names;
  for (const Node& node : graph.nodes)
    std::ranges::move(names_read(node), std::back_inserter(names));
  std::ranges::move(names_of(graph.outputs), std::back_inserter(names));
  return names;
}

NameSet initializer_names(const Graph& graph) {
  NameSet names;
  for (const Constant& constant : graph.initializers) names.insert(constant.name);
  return names;
}

void remove_unused_here(Graph& graph, bool may_drop_inputs) {
  const std::vector<bool> is_needed = find_needed(graph);
  std::vector<Node> all = std::exchange(graph.nodes, {});
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (is_needed[i]) graph.nodes.push_back(std::move(all[i]));
  }
  NameSet unread = initializer_names(graph);
  for (const std::string& name : all_reads(graph)) unread.erase(name);
  const auto is_unread = [&](const auto& part) { return unread.contains(part.name); };
  if (may_drop_inputs) std::erase_if(graph.inputs, is_unread);
  for (const Declaration& input : graph.inputs) unread.erase(input.name);
  std::erase_if(graph.initializers, is_unread);
  const NameSet defined = names_defined(graph);
  std::erase_if(graph.values, [&](const Declaration& one) { return !defined.contains(one.name); });
}

}  // namespace

std::string Node::label() const {
  return name.empty() ? op + "->" + (outputs.empty() ? "" : outputs[0]) : name;
}

const Attribute* Node::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::int64_t Node::integer(std::string_view attribute, std::int64_t otherwise) const {
  const Attribute* found = find(attribute);
  if (found == nullptr) return otherwise;
  return found->integers.empty() ? 0 : found->integers[0];
}

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  for (Node& node : graph.nodes) {
    for_each_subgraph(node, [&](Graph& inner) { for_each_graph(inner, visit); });
  }
  visit(graph);
}

Names names_read(const Node& node) {
  Names names;
  NameSet seen{""};
  const auto use = [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  std::ranges::for_each(node.inputs, use);
  for_each_subgraph(node, [&](const Graph& inner) {
    const NameSet local = names_defined(inner);
    for (const std::string& name : all_reads(inner)) {
      if (!local.contains(name)) use(name);
    }
  });
  return names;
}

Names names_of(const std::vector<Declaration>& declarations) {
  Names names;
  for (const Declaration& declared : declarations) names.push_back(declared.name);
  return names;
}

std::vector<Declaration> true_inputs(const Graph& graph) {
  const NameSet initialized = initializer_names(graph);
  std::vector<Declaration> inputs = graph.inputs;
  std::erase_if(inputs, [&](const Declaration& input) { return initialized.contains(input.name); });
  return inputs;
}

NameSet names_defined(const Graph& graph) {
  NameSet names = initializer_names(graph);
  for (const Declaration& input : graph.inputs) names.insert(input.name);
  for (const Node& node : graph.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  names.erase("");
  return names;
}

std::unordered_map<std::string, std::size_t> producers_in(const Graph& graph) {
  std::unordered_map<std::string, std::size_t> producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) producers.emplace(name, i);
  }
  producers.erase("");
  return producers;
}

NameSet constant_names(const Graph& graph) {
  NameSet names = initializer_names(graph);
  for (const Node& node : graph.nodes) {
    if (std::ranges::all_of(names_read(node),
                            [&](const auto& one) { return names.contains(one); })) {
      names.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return names;
}

Declarations::Declarations(const Graph& graph) {
  for (const auto* list : {&graph.values, &graph.outputs, &graph.inputs}) {
    for (const Declaration& declared : *list) {
      Declaration& known = by_name_[declared.name];
      if (declared.type.shape || !known.type.shape) known = declared;
    }
  }
  for (const Constant& constant : graph.initializers) {
    by_name_[constant.name] = {constant.name, type_of(constant)};
  }
}

Declaration Declarations::operator[](const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? Declaration{name} : found->second;
}

void NameSource::add(const Graph& graph) {
  for (const std::string& name : names_defined(graph)) ++uses_[name];
  for (const Node& node : graph.nodes) {
    ++uses_[node.name];
    for_each_subgraph(node, [&](const Graph& inner) { add(inner); });
  }
}

std::string NameSource::fresh(const std::string& wanted) {
  std::string name = wanted;
  for (int i = 1; !uses_.emplace(name, 1).second; ++i) name = fmt::format("{}_{}", wanted, i);
  return name;
}

void rename_reads(Node& node, const Renaming& renaming) {
  for (std::string& name : node.inputs) {
    if (renaming.contains(name)) name = renaming.at(name);
  }
  for_each_subgraph(node, [&](Graph& inner) {
    Renaming outer = renaming;
    for (const std::string& name : names_defined(inner)) outer.erase(name);
    for (Node& step : inner.nodes) rename_reads(step, outer);
    for (Declaration& output : inner.outputs) {
      if (outer.contains(output.name)) output.name = outer.at(output.name);
    }
  });
}

void sort_nodes(Graph& graph) {
  const auto producers = producers_in(graph);
  std::vector<std::vector<std::size_t>> readers(graph.nodes.size());
  std::vector<int> waits(graph.nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : names_read(graph.nodes[i])) {
      if (!producers.contains(name)) continue;
      readers[producers.at(name)].push_back(i);
      ++waits[i];
    }
    if (waits[i] == 0) ready.push(i);
  }
  std::vector<std::size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t reader : readers[order.back()]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < waits.size(); ++i) {
    if (waits[i] == 0) continue;
    fail<ModelError>("the graph has a cycle, which node '{}' depends on", graph.nodes[i].label());
  }
  std::vector<Node> all = std::exchange(graph.nodes, {});
  for (const std::size_t i : order) graph.nodes.push_back(std::move(all[i]));
}

std::vector<bool> find_needed(const Graph& graph, const NameSet& stops) {
  const auto producers = producers_in(graph);
  std::vector<bool> is_needed(graph.nodes.size());
  for (Names wanted = names_of(graph.outputs); !wanted.empty();) {
    const auto producer =
        stops.contains(wanted.back()) ? producers.end() : producers.find(wanted.back());
    wanted.pop_back();
    if (producer == producers.end() || is_needed[producer->second]) continue;
    is_needed[producer->second] = true;
    std::ranges::move(names_read(graph.nodes[producer->second]), std::back_inserter(wanted));
  }
  return is_needed;
}

void remove_unused(Graph& graph) {
  // A subgraph's inputs count by their positions.
  for_each_graph(graph, [&](Graph& one) { remove_unused_here(one, &one == &graph); });
}

void forget_shapes(Graph& graph, const std::function<bool(const Node&)>& is_chosen) {
  for_each_graph(graph, [&](Graph& one) {
    NameSet names;
    for (const Node& node : one.nodes) {
      if (is_chosen(node)) names.insert(node.outputs.begin(), node.outputs.end());
    }
    for (auto* list : {&one.values, &one.outputs}) {
      for (Declaration& declared : *list) {
        if (names.contains(declared.name)) declared.type.shape.reset();
      }
    }
  });
}

void require_connected(const Graph& graph) {
  NameSet defined = initializer_names(graph);
  for (const Declaration& input : graph.inputs) defined.insert(input.name);
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (name.empty() || defined.insert(name).second) continue;
      fail<ModelError>("node '{}' writes '{}', which is already defined", node.label(), name);
    }
  }
  for (const std::string& name : all_reads(graph)) {
    if (defined.contains(name)) continue;
    fail<ModelError>("'{}' is read, but is not an input, an initializer or the output of a node",
                     name);
  }
}

}  // namespace tinforge::edit
