#include "frontend/onnx/import.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "frontend/onnx/import/scope.hpp"
#include "frontend/onnx/syntax.hpp"

namespace tinforge {
namespace {

using importer::Blocked;

// Each try can uncover more equal sizes, but they only make the graph simpler, not more right.
constexpr int kMostTries = 3;

// A new version may give an operator another meaning under the same name and attributes.
void refuse_newer(const syntax::Opsets& opsets, std::string_view user) {
  static const syntax::Opsets newest{{"", importer::kNewestOpset}, {"com.microsoft", 1}};
  for (const auto& [domain, version] : opsets) {
    if (!newest.contains(domain) || version <= newest.at(domain)) continue;
    fail<UnsupportedError>(
        "{} uses opset {} of {}, but the newest that is supported is {}: export it for that opset",
        user, version, domain.empty() ? "ai.onnx" : domain, newest.at(domain));
  }
}

// Says why, for each input and output that Tinforge cannot have.
std::vector<std::string> port_refusals(const syntax::Graph& graph) {
  std::vector<std::string> refusals;
  const auto check = [&](const syntax::Declaration& port, std::string_view role) {
    try {
      if (port.kind != "tensor") fail<UnsupportedError>("it must be a tensor, not {}", port.kind);
      if (port.type_code > 0) syntax::element_type(port.type_code);
    } catch (const UnsupportedError& error) {
      refusals.push_back(fmt::format("{} '{}': {}", role, port.name, error.what()));
    }
  };
  for (const syntax::Declaration& input : graph.inputs) check(input, "input");
  for (const syntax::Declaration& output : graph.outputs) check(output, "output");
  return refusals;
}

DataType input_type(const syntax::Declaration& input) {
  if (input.type_code <= 0) fail<ModelError>("input '{}' has no element type", input.name);
  return syntax::element_type(input.type_code);
}

std::optional<Shape> input_shape(const syntax::Declaration& input, const ImportOptions& options) {
  if (options.input_shapes.contains(input.name)) return options.input_shapes.at(input.name);
  if (input.shape || !options.input_values.contains(input.name)) return input.shape;
  return to_shape(options.input_values.at(input.name).shape());
}

importer::Items add_inputs(importer::Region& region, const syntax::Graph& graph,
                           const ImportOptions& options, Blocked& blocked) {
  if (!blocked.empty()) return importer::Items(graph.inputs.size(), importer::Item::blocked());
  importer::Items items;
  std::set<std::string_view> names;
  for (const syntax::Declaration& input : graph.inputs) {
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

void import_graph(const syntax::Model& model, const ImportOptions& options,
                  importer::Region& region) {
  Blocked blocked;
  blocked.refusals = port_refusals(model.graph);
  const importer::Items inputs = add_inputs(region, model.graph, options, blocked);
  importer::Session session(model, options);
  const importer::Items outputs = importer::Scope(session, region).run(inputs, std::move(blocked));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model.graph.outputs[i].name;
    if (!outputs[i].tensor) {
      fail<UnsupportedError>("output '{}': it must be a tensor", name);
    }
    region.output(name, outputs[i].tensor);
  }
}

Graph import_with_aliases(const syntax::Model& model, const ImportOptions& options) {
  BuilderOptions settings{.exact_broadcasts = options.exact_broadcasts};
  bool has_assumed = false;
  for (int tries = 1;; ++tries) {
    importer::Region region(settings);
    // An alias may rest on an assumption, which the try that uses it no longer sees.
    if (has_assumed) region.note_assumption();
    import_graph(model, options, region);
    Graph graph = region.finish();
    if (tries == kMostTries || region.aliases().size() == settings.aliases.size()) return graph;
    settings.aliases = region.aliases();
    has_assumed = graph.assumes_equal_sizes;
  }
}

}  // namespace

OnnxSignature signature_of(const OnnxModel& model) {
  const syntax::Graph graph = syntax::parse(model).graph;
  // Importing throws the error that names the unsupported nodes too.
  if (!port_refusals(graph).empty()) import_onnx(model);
  OnnxSignature signature{.nodes = std::ssize(graph.nodes)};
  for (const syntax::Declaration& input : graph.inputs) {
    signature.inputs.push_back({input.name, input_type(input), input.shape});
  }
  for (const syntax::Declaration& output : graph.outputs) {
    auto& port = signature.outputs.emplace_back(output.name, std::nullopt, output.shape);
    if (output.type_code > 0) port.dtype = syntax::element_type(output.type_code);
  }
  return signature;
}

Graph import_onnx(const OnnxModel& model, const ImportOptions& options) {
  const syntax::Model parsed = syntax::parse(model);
  if (parsed.graph.outputs.empty()) fail<ModelError>("the model has no outputs");
  refuse_newer(parsed.opsets, "the model");
  for (const auto& [key, function] : parsed.functions) {
    refuse_newer(function.opsets, fmt::format("function '{}'", key.substr(0, key.rfind(':'))));
  }
  try {
    return import_with_aliases(parsed, options);
  } catch (const Blocked& blocked) {
    if (blocked.refusals.size() == 1) fail<UnsupportedError>("{}", blocked.refusals[0]);
    if (!blocked.refusals.empty()) {
      fail<UnsupportedError>("{} parts of the model are not supported:\n  {}",
                             blocked.refusals.size(), fmt::join(blocked.refusals, "\n  "));
    }
    throw NeedsInputs(blocked.needs.at(0), {blocked.values.begin(), blocked.values.end()},
                      {blocked.shapes.begin(), blocked.shapes.end()});
  }
}

}  // namespace tinforge
