#include "frontend/onnx/edit/bounds.hpp"

#include <algorithm>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/standard.hpp"

namespace tinforge::edit {
namespace {

std::string size_operand(const Node& node) {
  const bool is_second = node.is("Range") || node.is("Pad") || node.is("Tile") || node.is("Expand");
  const std::size_t position = is_second ? 1 : node.is("Resize") ? 3 : SIZE_MAX;
  return position < node.inputs.size() ? node.inputs[position] : "";
}

// Adds the type's symbols to `seen`.
bool has_new_size(const Type& type, NameSet& seen) {
  bool is_new = !type.shape;
  for (const Dimension& size : type.shape.value_or(Dimensions()))
    is_new |= size.size < 0 && (size.name.empty() || seen.insert(size.name).second);
  return is_new;
}

}  // namespace

Names unbounded_sizes(const Graph& graph) {
  const Declarations known(graph);
  const auto producers = producers_in(graph);
  const NameSet constants = constant_names(graph);
  NameSet symbols;
  for (const Declaration& input : graph.inputs) has_new_size(input.type, symbols);
  Names names;
  for (const Node& node : graph.nodes) {
    bool is_new = false;
    for (const std::string& name : node.outputs) is_new |= has_new_size(known[name].type, symbols);
    const std::string size = size_operand(node);
    if (is_new && producers.contains(size) && !constants.contains(size) &&
        !graph.nodes[producers.at(size)].is("Min") && std::ranges::count(names, size) == 0)
      names.push_back(size);
  }
  return names;
}

void bound_sizes(Model& model, std::map<std::string, std::int64_t> bounds) {
  Model inferred = model;
  infer_shapes(inferred);
  if (const auto others = bounds.extract("")) {
    for (const std::string& name : unbounded_sizes(inferred.graph))
      bounds.try_emplace(name, others.mapped());
  }
  Graph& graph = model.graph;
  const Declarations known(inferred.graph);
  NameSource names(graph);
  for (const auto& [name, bound] : bounds) {
    require_tensor(names_defined(graph), name);
    const auto producers = producers_in(graph);
    const std::optional<DataType> type = data_type_of(known[name].type.code);
    if (!producers.contains(name) || !type || is_opaque(*type))
      fail<InputError>("'{}' is not a computed tensor of a known type, so it gets no bound", name);
    const Names operands{names.fresh(name + "_copy"), names.fresh(name + "_upper_bound")};
    const auto producer = graph.nodes.begin() + producers.at(name);
    std::ranges::replace(producer->outputs, name, operands[0]);
    graph.nodes.insert(producer + 1, {.op = "Min", .inputs = operands, .outputs = {name}});
    graph.initializers.push_back(make_constant(operands[1], integer_tensor(*type, {}, {bound})));
  }
}

}  // namespace tinforge::edit
