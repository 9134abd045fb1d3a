#include "frontend/onnx/import.hpp"

#include <fmt/ranges.h>

#include <set>
#include <utility>

#include "base/error.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/import/scope.hpp"
#include "frontend/onnx/optional_inputs.hpp"
#include "frontend/onnx/unsupported_parts.hpp"

namespace tinforge {
namespace {

using importer::Blocked;

// Each try can uncover more equal sizes, but they only make the graph simpler, not more right.
constexpr int kMostTries = 3;

// A new version may give an operator another meaning under the same name and attributes.
void refuse_newer(const std::vector<edit::Opset>& opsets, std::string_view user) {
  static const std::vector<edit::Opset> supported{{"", importer::kNewestOpset},
                                                  {"com.microsoft", 1}};
  for (const auto& [domain, newest] : supported) {
    const std::int64_t version = importer::version_of(opsets, domain).value_or(0);
    if (version <= newest) continue;
    fail<UnsupportedError>(
        "{} uses opset {} of {}, but the newest that is supported is {}: export it for that opset",
        user, version, domain.empty() ? "ai.onnx" : domain, newest);
  }
}

// Exporters use these for "unknown", not to say that two sizes are equal.
bool is_placeholder(std::string_view name) {
  return name.empty() || name == "?" || name == "*" || name == "-1" || name == "None" ||
         name[0] == '#';
}

// A blank size is a symbol named after the value and the axis.
std::optional<Shape> declared_shape(const edit::Declaration& port) {
  if (!port.type.shape) return std::nullopt;
  Shape shape;
  for (const auto& [size, name] : *port.type.shape) {
    if (size >= 0) {
      shape.emplace_back(size);
    } else {
      shape.push_back(
          Dim::symbol(is_placeholder(name) ? fmt::format("{}.{}", port.name, shape.size()) : name));
    }
  }
  return shape;
}

// Says why, for each input and output that Tinforge cannot have.
std::vector<Blocked::Refusal> port_refusals(const edit::Graph& graph) {
  std::vector<Blocked::Refusal> refusals;
  const auto check = [&](const edit::Declaration& port, std::string_view role) {
    try {
      if (!port.is_tensor()) fail<UnsupportedError>("it must be a tensor, not {}", port.kind);
      if (port.type.code > 0) syntax::element_type(port.type.code);
    } catch (const UnsupportedError& error) {
      refusals.push_back({fmt::format("{} '{}': {}", role, port.name, error.what())});
    }
  };
  for (const edit::Declaration& input : edit::true_inputs(graph)) check(input, "input");
  for (const edit::Declaration& output : graph.outputs) check(output, "output");
  return refusals;
}

// Nodes of one operator that are refused for one reason share a line.
[[noreturn]] void refuse_parts(const std::vector<Blocked::Refusal>& refusals) {
  std::map<std::string_view, std::size_t> counts;
  for (const Blocked::Refusal& refusal : refusals) ++counts[refusal.text];
  std::vector<std::string> parts;
  std::vector<std::string> lines;
  for (const auto& [text, node] : refusals) {
    parts.push_back(node ? fmt::format("node '{}' {}", *node, text) : text);
    const std::size_t count = std::exchange(counts[text], 0);
    if (count == 0) continue;
    lines.push_back(node && count > 1
                        ? fmt::format("node '{}' and {} more {}", *node, count - 1, text)
                        : parts.back());
  }
  const std::string message = lines.size() == 1
                                  ? lines[0]
                                  : fmt::format("{} parts of the model are not supported:\n  {}",
                                                parts.size(), fmt::join(lines, "\n  "));
  throw UnsupportedParts(message, std::move(parts));
}

DataType input_type(const edit::Declaration& input) {
  if (input.type.code <= 0) fail<ModelError>("input '{}' has no element type", input.name);
  return syntax::element_type(input.type.code);
}

std::optional<Shape> input_shape(const edit::Declaration& input, const ImportOptions& options) {
  if (options.input_shapes.contains(input.name)) return options.input_shapes.at(input.name);
  if (input.type.shape || !options.input_values.contains(input.name)) return declared_shape(input);
  return to_shape(options.input_values.at(input.name).shape());
}

std::vector<edit::Declaration> optional_inputs(const edit::Graph& graph) {
  std::map<std::string_view, int> types;
  for (const edit::Constant& one : graph.initializers) types[one.name] = one.code;
  std::vector<edit::Declaration> inputs;
  for (const edit::Declaration& input : graph.inputs) {
    const auto type = types.find(input.name);
    if (type == types.end()) continue;
    if (inputs.emplace_back(input).type.code <= 0) inputs.back().type.code = type->second;
  }
  return inputs;
}

importer::Items add_inputs(importer::Region& region, const std::vector<edit::Declaration>& inputs,
                           const ImportOptions& options, Blocked& blocked) {
  if (!blocked.empty()) return importer::Items(inputs.size(), importer::Item::blocked());
  importer::Items items;
  std::set<std::string_view> names;
  for (const edit::Declaration& input : inputs) {
    if (!names.insert(input.name).second) fail<ModelError>("two inputs are named '{}'", input.name);
    const DataType type = input_type(input);
    const std::optional<Shape> shape = input_shape(input, options);
    if (!shape) {
      blocked.shapes.insert(input.name);
      blocked.needs.push_back(fmt::format("input '{}' does not declare its rank", input.name));
      items.push_back(importer::Item::blocked());
      continue;
    }
    const Value value = region.input(input.name, {type, *shape});
    const auto given = options.input_values.find(input.name);
    items.emplace_back(given == options.input_values.end() ? region.wrap(value)
                                                           : region.tensor(given->second));
  }
  return items;
}

void import_graph(importer::ModelIndex& index, const ImportOptions& options,
                  importer::Region& region) {
  const edit::Model& model = index.model();
  Blocked blocked;
  blocked.refusals = port_refusals(model.graph);
  const importer::Items inputs = add_inputs(region, index.inputs(model.graph), options, blocked);
  importer::Session session(index, options);
  importer::Scope scope(session, region);
  const std::vector<edit::Declaration> optional = optional_inputs(model.graph);
  for (const edit::Declaration& input : optional) {
    if (!options.input_shapes.contains(input.name) && !options.input_values.contains(input.name))
      continue;
    scope.replace_initializer(input.name, add_inputs(region, {input}, options, blocked)[0]);
  }
  const importer::Items outputs = scope.run(inputs, std::move(blocked));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model.graph.outputs[i].name;
    if (!outputs[i].tensor) {
      fail<UnsupportedError>("output '{}': it must be a tensor", name);
    }
    region.output(name, outputs[i].tensor);
  }
}

Graph import_with_aliases(const edit::Model& model, const ImportOptions& options) {
  BuilderOptions settings{.exact_broadcasts = options.exact_broadcasts, .claims = options.claims};
  importer::ModelIndex index(model);
  bool has_assumed = false;
  for (int tries = 1;; ++tries) {
    importer::Region region(settings);
    // An alias may rest on an assumption, which the try that uses it no longer sees.
    if (has_assumed) region.note_assumption();
    import_graph(index, options, region);
    Graph graph = region.finish();
    if (tries == kMostTries || region.aliases().size() == settings.aliases.size()) return graph;
    settings.aliases = region.aliases();
    has_assumed = graph.assumes_equal_sizes;
  }
}

}  // namespace

OnnxSignature signature_of(const OnnxModel& model) {
  const edit::Graph graph = edit::from_onnx(model).graph;
  // Importing throws the error that names the unsupported nodes too.
  if (!port_refusals(graph).empty()) import_onnx(model);
  OnnxSignature signature{.nodes = std::ssize(graph.nodes)};
  for (const edit::Declaration& input : edit::true_inputs(graph)) {
    signature.inputs.push_back({input.name, input_type(input), declared_shape(input)});
  }
  for (const edit::Declaration& output : graph.outputs) {
    auto& port = signature.outputs.emplace_back(output.name, std::nullopt, declared_shape(output));
    if (output.type.code > 0) port.dtype = syntax::element_type(output.type.code);
  }
  return signature;
}

std::vector<OnnxSignature::Port> optional_inputs_of(const OnnxModel& model) {
  std::vector<OnnxSignature::Port> ports;
  for (const edit::Declaration& input : optional_inputs(edit::from_onnx(model).graph)) {
    ports.push_back({input.name, input_type(input), declared_shape(input)});
  }
  return ports;
}

Graph import_onnx(const OnnxModel& model, const ImportOptions& options) {
  const edit::Model parsed = edit::from_onnx(model);
  if (parsed.graph.outputs.empty()) fail<ModelError>("the model has no outputs");
  refuse_newer(parsed.opsets, "the model");
  for (const edit::Function& function : parsed.functions) {
    refuse_newer(function.opsets,
                 fmt::format("function '{}'", edit::full_name(function.domain, function.name)));
  }
  try {
    return import_with_aliases(parsed, options);
  } catch (const Blocked& blocked) {
    if (!blocked.refusals.empty()) refuse_parts(blocked.refusals);
    throw NeedsInputs(blocked.needs.at(0), {blocked.values.begin(), blocked.values.end()},
                      {blocked.shapes.begin(), blocked.shapes.end()});
  }
}

}  // namespace tinforge
