#include "toolkit/session.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/open.hpp"
#include "formats/tensor_files.hpp"
#include "toolkit/generate.hpp"

namespace tinforge {
namespace {

bool has_port(const Ports& ports, const std::string& name) {
  return std::ranges::count(ports, name, &OnnxSignature::Port::name) > 0;
}

void fit_names(TensorMap& tensors, const OnnxSignature& model, const std::string& path) {
  if (tensors.size() == 1 && tensors.contains("")) {
    if (model.inputs.size() != 1) {
      fail<InputError>("'{}' holds one unnamed array, but the model has {} inputs; use a .npz file",
                       path, model.inputs.size());
    }
    tensors = {{model.inputs[0].name, tensors.at("")}};
  }
  // Test data often keeps the expected outputs beside the inputs.
  std::erase_if(tensors, [&](const auto& entry) {
    if (has_port(model.inputs, entry.first) || !has_port(model.outputs, entry.first)) return false;
    log(LogLevel::notice, "leaving out '{}' of '{}', which is an output", entry.first, path);
    return true;
  });
}

}  // namespace

Session::Session(const SessionOptions& options) : options_(options) {
  if (is_engine_file(options.path)) {
    engine_ = open_core(options.path, options.engine);
    load_inputs_for(engine_->declared());
    return;
  }
  const Source source{SourceKind::onnx, load_onnx(options.path)};
  EngineOptions how = options.engine;
  how.input_shapes = options.input_shapes;
  if (!options.input_files.empty()) {
    load_inputs_for(signature_of(source));
    for (const auto& [name, tensor] : loaded_[0]) how.input_shapes[name] = tensor.shape();
  }
  engine_ = open_core(source, options.path, how);
}

void Session::load_inputs_for(const OnnxSignature& model) {
  for (const std::string& path : options_.input_files) {
    for (TensorMap& tensors : load_inputs(path)) {
      fit_names(tensors, model, path);
      order_inputs(model.inputs, tensors);
      for (const auto& [name, shape] : options_.input_shapes) {
        index_of(model.inputs, name);
        if (tensors.at(name).shape() == shape) continue;
        fail<InputError>("input '{}' has shape {} in '{}', but {} was asked for", name,
                         to_string(tensors.at(name).shape()), path, to_string(shape));
      }
      loaded_.push_back(std::move(tensors));
    }
  }
}

std::vector<TensorMap> Session::inputs() const {
  if (has_loaded_inputs()) return loaded_;
  return {generate_inputs(*engine_, options_.input_shapes, options_.seed)};
}

std::vector<std::string> Session::source_paths() const {
  std::vector<std::string> paths = options_.input_files;
  paths.push_back(options_.path);
  for (const MappedFile* file : files_of(engine_->source())) paths.push_back(file->stamp().path);
  return paths;
}

}  // namespace tinforge
