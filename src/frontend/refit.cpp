#include "frontend/refit.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "formats/extensions.hpp"
#include "formats/safetensors.hpp"
#include "frontend/builder/calls.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostNamesShown = 5;

// By position among the model's weights. Those with no name are constants of the graph's code.
std::map<std::size_t, NamedWeight> weights_of_calls(const OnnxModel& model) {
  std::map<std::size_t, NamedWeight> weights;
  for (const GraphCall& call : parse_calls(model.structure)) {
    if (call.op != "constant") continue;
    const OnnxModel::Weight& stored = model.weights.at(call.integers.at(0));
    if (stored.name.empty()) continue;
    const Ints shape(call.integers.begin() + 1, call.integers.end());
    weights[call.integers[0]] = {stored.name, call.texts.at(0), shape,
                                 stored.bytes.bytes() == 0 && element_count(shape) > 0};
  }
  return weights;
}

// A graph in code may take one name from several checkpoints, which a refit cannot tell apart.
void require_unambiguous(const OnnxModel& model,
                         const std::function<bool(const std::string&)>& matters) {
  std::map<std::string, std::string_view> seen;
  for (const OnnxModel::Weight& weight : model.weights) {
    if (weight.name.empty() || !matters(weight.name)) continue;
    const auto [first, is_new] = seen.try_emplace(weight.name, bytes_of(weight.bytes));
    if (is_new || first->second == bytes_of(weight.bytes)) continue;
    fail<ModelError>("the graph has unlike weights named '{}', which a refit cannot tell apart",
                     weight.name);
  }
}

// A graph in code need not use all of a checkpoint, so names that it lacks are no error.
OnnxModel calls_with_weights(OnnxModel model, const TensorMap& tensors) {
  require_unambiguous(model, [&](const std::string& name) { return tensors.contains(name); });
  const std::map<std::size_t, NamedWeight> weights = weights_of_calls(model);
  std::size_t replaced = 0;
  for (const auto& [position, weight] : weights) {
    if (!tensors.contains(weight.name)) continue;
    const auto tensor = std::make_shared<Tensor>(tensors.at(weight.name));
    require_alike(weight, {weight.name, std::string(name_of(tensor->type())), tensor->shape()});
    model.weights[position].bytes = byte_tensor(bytes_of(*tensor), tensor);
    ++replaced;
  }
  if (replaced == 0) fail<ModelError>("it names none of the engine's weights");
  if (replaced < weights.size()) {
    log(LogLevel::notice, "{} of {} weights are replaced", replaced, weights.size());
  }
  return model;
}

bool is_safetensors(const std::string& path) {
  return has_extension(path, ".safetensors") || has_extension(path, ".json");
}

OnnxModel refitted_model(const Source& source, const std::vector<std::string>& paths) {
  if (std::ranges::all_of(paths, is_safetensors)) {
    const TensorMap tensors = load_safetensors(paths).tensors;
    if (tensors.empty()) fail<ModelError>("it holds no weights");
    return source.kind == SourceKind::onnx ? with_weights(source.model, tensors)
                                           : calls_with_weights(source.model, tensors);
  }
  if (paths.size() > 1) fail<ModelError>("give one ONNX model, or else only safetensors files");
  if (source.kind != SourceKind::onnx) fail<ModelError>("a graph in code needs safetensors files");
  return with_weights_of(source.model, load_onnx(paths[0]));
}

}  // namespace

std::vector<NamedWeight> weights_of(const Source& source) {
  if (source.kind == SourceKind::onnx) return named_weights(source.model);
  std::vector<NamedWeight> weights;
  for (auto& entry : weights_of_calls(source.model)) weights.push_back(std::move(entry.second));
  return weights;
}

Source refitted(const Source& source, const std::vector<std::string>& paths) {
  if (paths.empty()) return source;
  try {
    return {source.kind, refitted_model(source, paths)};
  } catch (const ModelError& error) {
    fail<ModelError>("cannot refit from '{}': {}", fmt::join(paths, "', '"), error.what());
  }
}

Source stripped(Source source) {
  if (source.kind == SourceKind::calls) {
    require_unambiguous(source.model, [](const std::string&) { return true; });
  }
  for (OnnxModel::Weight& weight : source.model.weights) {
    if (source.kind == SourceKind::onnx || !weight.name.empty()) weight.bytes = byte_tensor({}, {});
  }
  return source;
}

void require_weights(const Source& source) {
  const auto is_empty = [](const OnnxModel::Weight& weight) { return weight.bytes.bytes() == 0; };
  if (std::ranges::none_of(source.model.weights, is_empty)) return;
  std::vector<std::string> missing;
  for (const NamedWeight& weight : weights_of(source)) {
    if (weight.is_missing) missing.push_back(weight.name);
  }
  if (missing.empty()) return;
  const std::size_t count = missing.size();
  missing.resize(std::min(count, kMostNamesShown));
  fail<ModelError>(
      "the engine was saved without its weights, and {} of them ('{}'{}) must be refitted from "
      "the ONNX model or safetensors files",
      count, fmt::join(missing, "', '"), count > missing.size() ? ", ..." : "");
}

}  // namespace tinforge
