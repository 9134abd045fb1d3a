#include "frontend/onnx/edit/insert.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/standard.hpp"

namespace tinforge::edit {
namespace {

// Renames the tensor where it is made, and returns whether a node makes it.
bool rename_result(Graph& graph, const std::string& from, const std::string& to) {
  for (Node& node : graph.nodes) {
    const auto result = std::ranges::find(node.outputs, from);
    if (result == node.outputs.end()) continue;
    *result = to;
    return true;
  }
  return false;
}

// An output of the graph keeps its name, so it is the tensor before the new node that gets another.
void splice_before_output(Graph& graph, Node& node, const std::string& name,
                          const std::string& fresh) {
  if (std::ranges::count(graph.inputs, name, &Declaration::name) > 0) {
    fail<InputError>("'{}' is both an input and an output, so no node can come between them", name);
  }
  rename_result(graph, name, fresh);
  for (Constant& constant : graph.initializers) {
    if (constant.name == name) constant.name = fresh;
  }
  rename_reads(node, {{name, fresh}});
}

void splice_after(Graph& graph, Node& node, std::string& output, NameSource& names) {
  const std::string name = output;
  const std::string fresh = names.fresh(name + "_polygraphy_surgeon_insert_output");
  if (std::ranges::count(graph.outputs, name, &Declaration::name) > 0) {
    return splice_before_output(graph, node, name, fresh);
  }
  output = fresh;
  for (Node& reader : graph.nodes) rename_reads(reader, {{name, fresh}});
}

void take_over(Graph& graph, const std::string& name, NameSource& names) {
  if (rename_result(graph, name, names.fresh(name + "_unused"))) return;
  const auto is_named = [&](const auto& part) { return part.name == name; };
  if (std::erase_if(graph.initializers, is_named) == 0) {
    fail<InputError>("'{}' is an input; to insert a node after it, name it in --inputs too", name);
  }
  std::erase_if(graph.inputs, is_named);
}

bool contradicts(const Type& found, const Type& declared) {
  if (found.code != declared.code) return true;
  if (!found.shape || !declared.shape) return false;
  return !std::ranges::equal(*found.shape, *declared.shape, [](const auto& a, const auto& b) {
    return a.size < 0 || b.size < 0 || a.size == b.size;
  });
}

}  // namespace

void correct_declarations(Model& model) {
  Model facts = model;
  const auto producers = producers_in(facts.graph);
  forget_shapes(facts.graph, [&](const Node& node) { return is_defined(model, node); });
  for (auto* list : {&facts.graph.values, &facts.graph.outputs}) {
    for (Declaration& one : *list) {
      if (producers.contains(one.name) && one.is_tensor() && !one.type.shape) one = {one.name};
    }
  }
  infer_shapes(facts);
  const Declarations inferred(facts.graph);
  for (auto* list : {&model.graph.values, &model.graph.outputs}) {
    for (Declaration& declared : *list) {
      const Type found = inferred[declared.name].type;
      if (found.code != kUnknown && contradicts(found, declared.type)) declared.type = found;
    }
  }
}

void insert_node(Model& model, Node node) {
  Graph& graph = model.graph;
  const NameSet defined = names_defined(graph);
  for (const std::string& name : names_read(node)) require_tensor(defined, name);
  NameSource names(graph);
  for (std::string& output : node.outputs) {
    if (output.empty()) continue;
    require_tensor(defined, output);
    if (std::ranges::count(node.inputs, output) > 0) {
      splice_after(graph, node, output, names);
    } else {
      take_over(graph, output, names);
    }
  }
  // It goes right after the last node that it reads.
  const auto producers = producers_in(graph);
  std::size_t place = 0;
  for (const std::string& name : names_read(node)) {
    if (producers.contains(name)) place = std::max(place, producers.at(name) + 1);
  }
  graph.nodes.insert(graph.nodes.begin() + place, std::move(node));
  require_connected(graph);
  sort_nodes(graph);
  remove_unused(graph);
  correct_declarations(model);
}

void override_input_shapes(Graph& graph, const std::map<std::string, Dimensions>& shapes) {
  const Names inputs = names_of(true_inputs(graph));
  for (const auto& [name, shape] : shapes) {
    if (std::ranges::count(inputs, name) == 0) {
      fail<InputError>("the model has no input named '{}'; it has '{}'", name,
                       fmt::join(inputs, "', '"));
    }
    for (auto* list : {&graph.inputs, &graph.values, &graph.outputs}) {
      for (Declaration& declared : *list) {
        if (declared.name == name) declared.type.shape = shape;
      }
    }
  }
  if (!shapes.empty()) forget_shapes(graph, [](const Node&) { return true; });
}

void restore_output_ranks(Graph& graph, const std::vector<Declaration>& before) {
  for (Declaration& output : graph.outputs) {
    const auto old = std::ranges::find(before, output.name, &Declaration::name);
    if (output.type.shape || old == before.end() || !old->type.shape) continue;
    output.type.shape = Dimensions(old->type.shape->size(), -1);
  }
}

}  // namespace tinforge::edit
