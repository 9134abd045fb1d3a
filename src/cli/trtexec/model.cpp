#include "cli/trtexec/model.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "accuracy/generate.hpp"
#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "base/log.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "jit/context_core.hpp"
#include "tools/session/feed.hpp"

namespace tinforge::trtexec {
namespace {

// The same entries under the ports' own names. An exact name outranks one with a `*`.
template <class Entry>
std::map<std::string, Entry> resolved(const std::map<std::string, Entry>& given, const Ports& ports,
                                      std::string_view role = "input") {
  std::map<std::string, Entry> found;
  for (const auto& [pattern, entry] : given) {
    bool has_matched = false;
    for (const OnnxSignature::Port& port : ports) {
      if (!matches_pattern(pattern, port.name)) continue;
      has_matched = true;
      if (pattern == port.name || !found.contains(port.name)) found[port.name] = entry;
    }
    if (!has_matched) index_of(ports, pattern, role);
  }
  return found;
}

bool is_shape_tensor(const OnnxSignature::Port& input, const Ints& given) {
  const bool is_scalar = is_integer(*input.dtype) && input.shape == Shape();
  return gives_values(input, given) || (is_scalar && given.size() == 1);
}

// A size that another input shares with one that has a range gets that range.
ShapeRange implied_range(const OnnxSignature::Port& input, const Ports& inputs,
                         const Profile& given) {
  ShapeRange range;
  for (const auto bound : {&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max}) {
    Sizes sizes;
    for (const auto& [name, other] : given) {
      const std::optional<Shape>& declared = inputs[index_of(inputs, name)].shape;
      if (declared && declared->size() == (other.*bound).size()) {
        bind_sizes(*declared, other.*bound, sizes);
      }
    }
    for (const Dim& size : *input.shape) {
      (range.*bound).push_back(evaluate_if_known({size}, sizes).value_or(Ints{1})[0]);
    }
  }
  return range;
}

Profile completed(const Profile& written, const ShapeMap& run_shapes, const Ports& inputs) {
  Profile given = resolved(written, inputs);
  for (const auto& [name, shape] : run_shapes) given.try_emplace(name, ShapeRange::fixed(shape));
  std::erase_if(given, [&](const auto& entry) {
    return is_shape_tensor(inputs[index_of(inputs, entry.first)], entry.second.opt);
  });
  Profile profile = given;
  for (const OnnxSignature::Port& input : inputs) {
    if (given.contains(input.name) || !input.shape || is_static(*input.shape)) continue;
    profile[input.name] = implied_range(input, inputs, given);
    log(LogLevel::warning,
        "Dynamic dimensions required for input: {}, but no shapes were provided. Automatically "
        "overriding shape to: {}",
        input.name, fmt::join(profile[input.name].opt, "x"));
  }
  return profile;
}

// trtexec passes over such a name, even if it is to obey.
void drop_unknown_layers(const OnnxModel& model, std::vector<LayerPrecision>& requests) {
  if (requests.empty()) return;
  edit::Graph graph = edit::from_onnx(model).graph;
  edit::Names labels;
  edit::for_each_graph(graph, [&](const edit::Graph& one) {
    for (const edit::Node& node : one.nodes) labels.push_back(node.label());
  });
  std::erase_if(requests, [&](const LayerPrecision& request) {
    // A function's layers are named after the call, then a slash.
    const std::string& pattern = request.pattern;
    const auto matches = [&](const std::string& label) {
      return matches_pattern(pattern, label) || pattern.starts_with(label + "/");
    };
    if (std::ranges::any_of(labels, matches)) return false;
    log(LogLevel::warning, "No layer is named '{}', so its precision has no effect", pattern);
    return true;
  });
}

// trtexec also takes a file of twice the size, but that is most often one of a wider type.
Tensor read_raw(const std::string& path, std::string_view role, const std::string& name,
                const Tensor& like) {
  const auto file = MappedFile::open(path);
  const std::size_t bytes = file->bytes().size();
  if (bytes != like.bytes()) {
    fail<InputError>("'{}' has {} bytes, but {} '{}' is {}{} and needs {} bytes{}", path, bytes,
                     role, name, like.type(), to_string(like.shape()), like.bytes(),
                     bytes == 2 * like.bytes() ? "; is it of a type twice as wide?" : "");
  }
  Tensor tensor = while_unchanged({file.get()}, [&] {
    return copy_of(typed_view(byte_tensor(file->bytes(), file), like.type(), like.shape()));
  });
  if (like.type() == DataType::boolean) {
    for (std::uint8_t& truth : tensor.values<std::uint8_t>()) truth = truth != 0 ? 1 : 0;
  }
  return tensor;
}

// From [0,1) to trtexec's [-1,1).
Tensor centred(const Tensor& tensor) {
  std::vector<double> values = to_vector<double>(tensor);
  for (double& value : values) value = 2 * value - 1;
  return float_tensor(tensor.type(), tensor.shape(), values);
}

TensorMap generated_inputs(const Options& options, const EngineCore& engine) {
  const Ports& ports = engine.declared().inputs;
  const int number = *options.bench.profile;
  if (number >= engine.profile_count()) {
    fail<InputError>("there is no profile {}: the engine has {}", number, engine.profile_count());
  }
  ShapeMap shapes = resolved(options.shapes, ports);
  for (const auto* profiles : {&options.engine.profiles, &engine.settings().profiles}) {
    if (number >= std::ssize(*profiles)) continue;
    for (const auto& [name, range] : resolved((*profiles)[number], ports)) {
      if (!range.opt.empty()) shapes.try_emplace(name, range.opt);
    }
  }
  TensorMap inputs;
  for (const OnnxSignature::Port& port : ports) {
    if (!shapes.contains(port.name) || !is_shape_tensor(port, shapes.at(port.name))) continue;
    inputs[port.name] = integer_tensor(*port.dtype, evaluate(*port.shape), shapes.at(port.name));
    shapes.erase(port.name);
  }
  choose_profile(engine.settings(), shapes, number);
  for (const auto& [name, tensor] : generate_inputs(engine, shapes, 0)) {
    inputs.try_emplace(name, is_float(tensor.type()) ? centred(tensor) : tensor);
  }
  return inputs;
}

}  // namespace

std::shared_ptr<EngineCore> build_engine(const Options& options) {
  if (is_engine_file(options.onnx)) {
    fail<FileError>("'{}' is an engine file; give it with --loadEngine", options.onnx);
  }
  const Source source{
      SourceKind::onnx,
      with_port_formats(load_onnx(options.onnx), options.input_formats, options.output_formats)};
  const Ports inputs = signature_of(source).inputs;
  EngineOptions how = options.engine;
  drop_unknown_layers(source.model, how.layer_precisions);
  how.profiles.resize(std::max<std::size_t>(how.profiles.size(), 1));
  for (Profile& profile : how.profiles) {
    profile = completed(profile, resolved(options.shapes, inputs), inputs);
  }
  if (how.profiles == std::vector<Profile>(1)) how.profiles.clear();
  return open_core(source, options.onnx, how);
}

std::vector<TestCase> load_cases(const Options& options,
                                 const std::shared_ptr<EngineCore>& engine) {
  const TensorMap generated = generated_inputs(options, *engine);
  if (options.pairs.empty()) return {{generated}};
  std::vector<TestCase> cases;
  for (const auto& [number, pair] : options.pairs) {
    TestCase& test = cases.emplace_back(generated);
    for (const auto& [name, path] : resolved(pair.inputs, engine->declared().inputs)) {
      test.inputs[name] = read_raw(path, "input", name, generated.at(name));
    }
    if (pair.outputs.empty()) continue;
    // Only a run shows every output's shape.
    const TensorMap outputs = ContextCore(engine, options.bench.profile).run(test.inputs);
    for (const auto& [name, path] : resolved(pair.outputs, engine->declared().outputs, "output")) {
      test.references[name] = read_raw(path, "output", name, outputs.at(name));
    }
  }
  return cases;
}

}  // namespace tinforge::trtexec
