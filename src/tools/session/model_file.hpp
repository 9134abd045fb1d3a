#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/edit/model.hpp"
#include "frontend/onnx/load.hpp"
#include "frontend/source.hpp"
#include "tools/external/tensorflow.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

enum class ModelType : std::uint8_t {
  onnx,
  engine,
  safetensors,
  pytorch,
  network_script,
  frozen,
  checkpoint,
  keras,
};

/// The tensors to have as outputs. With no names and not `all`, the model's own.
struct OutputChoice {
  edit::Names names;
  bool all = false;
  edit::Names excluded;

  bool is_default() const { return names.empty() && !all && excluded.empty(); }
};

/// How to make an ONNX model of a file.
struct ModelRequest {
  /// By default the file's name and first bytes tell.
  std::optional<ModelType> type;
  OnnxLoadOptions load;
  TensorFlowOptions tensorflow;
  bool infers_shapes = false;
  bool converts_to_float16 = false;
  OutputChoice outputs;
};

struct LoadedModel {
  edit::Model model;
  /// As they were read, before any edit.
  std::vector<OnnxModel::Weight> weights_read;
};

ModelType type_of_model(const std::string& path, const ModelRequest& request);
bool is_tensorflow(ModelType type);
/// Throws InputError if the model is not TensorFlow's.
TensorFlowOptions tensorflow_options(const std::string& path, const ModelRequest& request);
/// Whether `load_model` gives anything else than `load_onnx` would.
bool changes_model(const std::string& path, const ModelRequest& request);

/// Reads an ONNX model or the one in an engine file, or converts TensorFlow's.
LoadedModel load_model(const std::string& path, const ModelRequest& request);

/// What an engine is built from. A plain ONNX model gives the cache key that `open_engine` does.
Source load_source(const std::string& path, const ModelRequest& request);

/// `edit::infer_shapes` where the user can see its result, with a line in the verbose log.
void declare_inferred_shapes(edit::Model& model);
/// Throws InputError for a name that the model lacks.
void choose_outputs(edit::Model& model, const OutputChoice& choice);
/// The model once each `postprocess` hook has edited it, with those outputs.
Source source_after_scripts(const edit::Model& model, const std::vector<std::string>& scripts,
                            const OutputChoice& outputs);

}  // namespace tinforge

#pragma GCC visibility pop
