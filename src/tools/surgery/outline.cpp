#include "tools/surgery/outline.hpp"

#include "base/bytes.hpp"
#include "formats/json.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/insert.hpp"
#include "frontend/onnx/edit/standard.hpp"

namespace tinforge {
namespace {

Json describe_ports(const std::vector<edit::Declaration>& ports) {
  Json all = Json::array();
  for (const auto& [name, type, kind, rest] : ports) {
    Json shape = type.shape ? Json::array() : Json();
    for (const Dimension& size : type.shape.value_or(edit::Dimensions())) {
      shape.push_back(size.name.empty() ? Json(size.size) : Json(size.name));
    }
    const Json dtype = type.code == edit::kUnknown ? Json() : Json(edit::type_name(type.code));
    all.push_back({{"name", name}, {"dtype", dtype}, {"shape", shape}});
  }
  return all;
}

void refuse_other_keys(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) fail("it is not an object");
  for (const auto& [key, value] : object.items()) {
    if (std::ranges::count(known, key) == 0) fail("the key '{}' is not known", key);
  }
}

Dimension parse_size(const Json& size) {
  if (size.is_string()) return size.get<std::string>();
  if (size.is_null()) return -1;
  if (!size.is_number_integer()) fail("{} is not a size", to_text(size));
  return std::max<std::int64_t>(size.get<std::int64_t>(), -1);
}

edit::Declaration parse_port(const Json& port, const edit::Declarations& known) {
  refuse_other_keys(port, {"name", "dtype", "shape"});
  edit::Declaration declared = known[port.at("name").get<std::string>()];
  const Json dtype = port.value("dtype", Json());
  if (!dtype.is_null() && dtype != edit::type_name(declared.type.code)) {
    const std::optional<DataType> type = parse_data_type(dtype.get<std::string>());
    if (!type) fail("{} is not an element type", to_text(dtype));
    declared.type.code = edit::code_of(*type);
  }
  if (const Json shape = port.value("shape", Json()); !shape.is_null()) {
    declared.type.shape.emplace();
    for (const Json& size : shape.get<std::vector<Json>>())
      declared.type.shape->push_back(parse_size(size));
  }
  return declared;
}

edit::Node parse_node(const Json& entry, const std::vector<edit::Node>& nodes) {
  refuse_other_keys(entry, {"id", "name", "op", "inputs", "outputs"});
  edit::Node node;
  if (entry.contains("id")) {
    const Json& id = entry["id"];
    if (!id.is_number_unsigned() || id.get<std::size_t>() >= nodes.size()) {
      fail("{} is not the id of one of the model's {} nodes", to_text(id), nodes.size());
    }
    node = nodes[id.get<std::size_t>()];
  }
  node.name = entry.value("name", node.name);
  node.op = entry.value("op", node.op);
  node.inputs = entry.value("inputs", node.inputs);
  node.outputs = entry.value("outputs", node.outputs);
  if (node.op.empty()) fail("it has no op");
  return node;
}

template <class Parse>
auto parse_list(const Json& outline, const std::string& key, const Parse& parse) {
  std::vector<decltype(parse(outline))> parts;
  if (!outline.at(key).is_array()) fail("'{}' is not a list", key);
  for (const Json& entry : outline[key]) {
    parts.push_back(
        while_reading(fmt::format("{}[{}]", key, parts.size()), [&] { return parse(entry); }));
  }
  return parts;
}

// Inputs take the place of whatever defined their names, as in `extract`.
void rebuild(edit::Graph& graph, const Json& outline, const edit::Declarations& known) {
  refuse_other_keys(outline, {"graph_inputs", "graph_outputs", "nodes"});
  const auto port = [&](const Json& entry) { return parse_port(entry, known); };
  const auto inputs = parse_list(outline, "graph_inputs", port);
  const auto outputs = parse_list(outline, "graph_outputs", port);
  graph.nodes = parse_list(outline, "nodes",
                           [&](const Json& entry) { return parse_node(entry, graph.nodes); });
  for (const edit::Declaration& old : edit::true_inputs(graph)) {
    std::erase_if(graph.inputs, [&](const auto& input) { return input.name == old.name; });
  }
  for (const edit::Declaration& input : inputs) {
    if (input.is_tensor() && input.type.code == edit::kUnknown)
      fail("input '{}' needs a dtype", input.name);
    graph.inputs.push_back(input);
  }
  edit::extract(graph, inputs, outputs);
  edit::require_connected(graph);
  edit::sort_nodes(graph);
}

}  // namespace

std::string outline_of(const edit::Model& model) {
  Json nodes = Json::array();
  for (const edit::Node& node : model.graph.nodes) {
    nodes.push_back({{"id", nodes.size()},
                     {"name", node.name},
                     {"op", node.op},
                     {"inputs", node.inputs},
                     {"outputs", node.outputs}});
  }
  const Json outline = {{"graph_inputs", describe_ports(edit::true_inputs(model.graph))},
                        {"graph_outputs", describe_ports(model.graph.outputs)},
                        {"nodes", nodes}};
  return outline.dump(4, ' ', false, Json::error_handler_t::replace) + "\n";
}

void apply_outline(edit::Model& model, const std::string& path) {
  const Tensor file = map_file(path);
  edit::Model inferred = model;
  edit::infer_shapes(inferred);
  while_reading(fmt::format("cannot apply '{}'", path), [&] {
    rebuild(model.graph, parse_json(bytes_of(file)), edit::Declarations(inferred.graph));
  });
  edit::correct_declarations(model);
}

}  // namespace tinforge
