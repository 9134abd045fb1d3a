#include "frontend/builder/calls.hpp"

#include <algorithm>
#include <bit>

#include "base/bytes.hpp"
#include "formats/json.hpp"
#include "frontend/builder/operations.hpp"
#include "frontend/builder/plugin_call.hpp"

namespace tinforge {
namespace {

DataType type_named(const std::string& name) {
  const std::optional<DataType> type = parse_data_type(name);
  if (!type) fail<ModelError>("the type '{}' is unknown", name);
  return *type;
}

template <class Number>
Number whole_number(const Json& value) {
  if (!value.is_number_integer()) fail<FileError>("found {} for an integer", value.type_name());
  return value.get<Number>();
}

GraphCall parse_call(const Json& entry) {
  GraphCall call{entry.at("op")};
  for (const Json& input : entry.at("inputs")) call.inputs.push_back(whole_number<int>(input));
  for (const Json& one : entry.at("integers"))
    call.integers.push_back(whole_number<std::int64_t>(one));
  for (const Json& size : entry.at("sizes")) {
    call.sizes.push_back({whole_number<std::int64_t>(size.at(0)), whole_number<int>(size.at(1))});
  }
  entry.at("texts").get_to(call.texts);
  call.number = std::bit_cast<double>(whole_number<std::uint64_t>(entry.at("number_bits")));
  return call;
}

Graph play_all(const std::vector<GraphCall>& calls, const OnnxModel& model,
               const ImportOptions& options) {
  CallPlayer player(model.weights, options);
  for (const GraphCall& call : calls) player.play(call);
  Graph graph = player.finish();
  if (graph.outputs.empty()) fail<ModelError>("the graph has no outputs");
  return graph;
}

}  // namespace

void CallPlayer::play(const GraphCall& call) {
  region_.set_sources({fmt::format("{}_{}", call.op, results_.size())});
  try {
    results_.push_back(evaluate_call(call));
  } catch (const std::out_of_range&) {
    fail<ModelError>("{}: an argument is missing", call.op);
  } catch (const ModelError& error) {
    fail<ModelError>("{}: {}", call.op, error.what());
  }
}

importer::Expr CallPlayer::evaluate_call(const GraphCall& call) {
  if (call.op == "input") return add_input(call);
  if (call.op == "constant") return add_constant(call);
  if (call.op == "plugin") return add_plugin(call);
  if (call.op == "result") {
    const Node& node = result(call.inputs.at(0)).value().node();
    const std::int64_t index = call.integers.at(0);
    if (index < 0 || index >= std::ssize(node.outputs))
      fail<ModelError>("there is none at {}", index);
    return region_.wrap(node.output(static_cast<int>(index)));
  }
  OperationArguments arguments{region_, call};
  for (const int input : call.inputs) arguments.inputs.push_back(result(input));
  for (const SizeRef& size : call.sizes) {
    arguments.sizes.push_back(size.call < 0 ? Dim(size.size_or_axis)
                                            : result(size.call).shape().at(size.size_or_axis));
  }
  if (call.op == "output") {
    region_.output(call.texts.at(0), arguments[0]);
    return arguments[0];
  }
  if (!call.texts.empty()) arguments.type = type_named(call.texts[0]);
  return apply_operation(arguments);
}

// The texts are the type, the name and each axis's symbol; the integers are the sizes, or -1.
importer::Expr CallPlayer::add_input(const GraphCall& call) {
  const std::string& name = call.texts.at(1);
  Shape shape;
  for (const std::int64_t size : call.integers) {
    shape.push_back(size >= 0 ? Dim(size) : Dim::symbol(call.texts.at(2 + shape.size())));
  }
  if (options_.input_shapes.contains(name)) shape = options_.input_shapes.at(name);
  return region_.wrap(region_.input(name, {type_named(call.texts[0]), shape}));
}

// The integers are the position among the weights, then the shape.
importer::Expr CallPlayer::add_constant(const GraphCall& call) {
  const Tensor& bytes = weights_.at(call.integers.at(0)).bytes;
  const DataType type = type_named(call.texts.at(0));
  const Ints shape(call.integers.begin() + 1, call.integers.end());
  if (element_count(shape) * size_of(type) != bytes.bytes()) {
    fail<ModelError>("{} bytes are not a {}{}", bytes.bytes(), type, to_string(shape));
  }
  return region_.tensor(typed_view(bytes, type, shape));
}

// It gives the op's first result, from which a call of "result" takes each other one.
importer::Expr CallPlayer::add_plugin(const GraphCall& call) {
  const std::string& op = call.texts.at(0);
  if (options_.external_ops == nullptr || !options_.external_ops->has(op)) {
    fail<ModelError>("none of the plugins that were named has the op '{}'", op);
  }
  Values inputs;
  for (const int input : call.inputs) inputs.push_back(result(input));
  return region_.wrap(options_.external_ops->add(region_, op, inputs, attributes_of(call)).at(0));
}

std::string serialize_calls(const std::vector<GraphCall>& calls) {
  Json all = Json::array();
  for (const GraphCall& call : calls) {
    Json sizes = Json::array();
    for (const SizeRef& size : call.sizes) sizes.push_back({size.size_or_axis, size.call});
    all.push_back({{"op", call.op},
                   {"inputs", call.inputs},
                   {"integers", call.integers},
                   {"sizes", sizes},
                   {"texts", call.texts},
                   {"number_bits", std::bit_cast<std::uint64_t>(call.number)}});
  }
  return to_text(all);
}

std::vector<GraphCall> parse_calls(const std::string& structure) {
  return while_reading("the stored graph is not valid", [&] {
    std::vector<GraphCall> calls;
    for (const Json& entry : parse_json(structure)) calls.push_back(parse_call(entry));
    return calls;
  });
}

Graph import_calls(const OnnxModel& model, const ImportOptions& options) {
  return play_all(parse_calls(model.structure), model, options);
}

OnnxSignature signature_of_calls(const OnnxModel& model, const ImportOptions& options) {
  const std::vector<GraphCall> calls = parse_calls(model.structure);
  const Graph graph = play_all(calls, model, options);
  OnnxSignature signature;
  for (const Port& port : graph.inputs) {
    signature.inputs.push_back({port.name, port.value.dtype(), port.value.shape()});
  }
  for (const Port& port : graph.outputs) {
    signature.outputs.push_back({port.name, port.value.dtype(), port.value.shape()});
  }
  signature.nodes = std::ranges::count_if(
      calls, [](const GraphCall& call) { return !call.inputs.empty() && call.op != "output"; });
  return signature;
}

}  // namespace tinforge
