#include "tools/session/model_file.hpp"

#include <algorithm>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "engine/engine_file.hpp"
#include "engine/open.hpp"
#include "formats/extensions.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/half.hpp"
#include "frontend/onnx/edit/standard.hpp"
#include "tools/external/hooks.hpp"

namespace tinforge {
namespace {

// A GraphDef starts with a node, which is field 1. An ONNX model starts with a number there.
bool is_graph_def(const std::string& path) { return !bytes_of(map_file(path)).starts_with('\x08'); }

bool are_given(const TensorFlowOptions& options) {
  return !options.checkpoint.empty() || !options.outputs.empty() || options.opset ||
         !options.graph_path.empty() || !options.tensorboard_path.empty();
}

OnnxModel read_model(const std::string& path, const ModelRequest& request) {
  const ModelType type = type_of_model(path, request);
  // Only an ONNX model may be edited in place.
  if (type != ModelType::onnx) declare_input(path);
  if (is_tensorflow(type)) return convert_tensorflow(path, tensorflow_options(path, request));
  if (are_given(request.tensorflow)) {
    fail<InputError>("'{}' is not a TensorFlow model, so the flags for those do not apply", path);
  }
  if (type == ModelType::onnx) {
    OnnxLoadOptions options = request.load;
    options.keeps_notes = true;
    return load_onnx(path, options);
  }
  if (type != ModelType::engine && type != ModelType::network_script) {
    fail<FileError>("'{}' is not an ONNX or TensorFlow model", path);
  }
  Source source =
      type == ModelType::network_script
          ? source_from_script(path)
          : read_engine_file(map_file(path), fmt::format("cannot load engine '{}'", path)).source;
  if (source.kind != SourceKind::onnx) {
    fail<UnsupportedError>("'{}' holds a graph in code, not an ONNX model", path);
  }
  return std::move(source.model);
}

}  // namespace

ModelType type_of_model(const std::string& path, const ModelRequest& request) {
  if (request.type) return *request.type;
  std::error_code missing;
  if (std::filesystem::is_directory(path, missing)) return ModelType::checkpoint;
  const auto is_any_of = [&](std::initializer_list<std::string_view> extensions) {
    return std::ranges::any_of(extensions, [&](auto one) { return has_extension(path, one); });
  };
  if (has_extension(path, ".py") || has_extension(path.substr(0, path.rfind(':')), ".py"))
    return ModelType::network_script;
  if (is_engine_file(path) || is_any_of({".engine"})) return ModelType::engine;
  if (is_any_of({".safetensors", ".index.json"})) return ModelType::safetensors;
  if (is_any_of({".pth", ".pt", ".bin"})) return ModelType::pytorch;
  if (is_any_of({".h5", ".hdf5", ".keras"})) return ModelType::keras;
  const bool is_frozen =
      is_any_of({".pbtxt", ".graphdef"}) || (is_any_of({".pb"}) && is_graph_def(path));
  return is_frozen ? ModelType::frozen : ModelType::onnx;
}

bool is_tensorflow(ModelType type) { return type >= ModelType::frozen; }

TensorFlowOptions tensorflow_options(const std::string& path, const ModelRequest& request) {
  const ModelType type = type_of_model(path, request);
  if (!is_tensorflow(type)) fail<InputError>("'{}' is not a TensorFlow model", path);
  TensorFlowOptions options = request.tensorflow;
  options.format = type == ModelType::frozen  ? "frozen"
                   : type == ModelType::keras ? "keras"
                                              : "ckpt";
  return options;
}

bool changes_model(const std::string& path, const ModelRequest& request) {
  return is_tensorflow(type_of_model(path, request)) || are_given(request.tensorflow) ||
         !request.load.external_data_folder.empty() || request.load.ignores_external_data ||
         request.infers_shapes || request.converts_to_float16 || !request.outputs.is_default();
}

LoadedModel load_model(const std::string& path, const ModelRequest& request) {
  const OnnxModel read = read_model(path, request);
  return while_unchanged(files_of(read.weights), [&] {
    LoadedModel loaded{edit::from_onnx(read), read.weights};
    if (request.infers_shapes) declare_inferred_shapes(loaded.model);
    choose_outputs(loaded.model, request.outputs);
    if (request.converts_to_float16) edit::convert_to_float16(loaded.model);
    return loaded;
  });
}

Source load_source(const std::string& path, const ModelRequest& request) {
  if (!changes_model(path, request)) {
    const ModelType type = type_of_model(path, request);
    if (type == ModelType::network_script) return source_from_script(path);
    if (type == ModelType::onnx) return {SourceKind::onnx, load_onnx(path)};
  }
  return {SourceKind::onnx, edit::to_onnx(load_model(path, request).model)};
}

Source source_after_scripts(const edit::Model& model, const std::vector<std::string>& scripts,
                            const OutputChoice& outputs) {
  OnnxModel current = edit::to_onnx(model);
  for (const std::string& script : scripts) current = edited_by_script(script, current);
  edit::Model edited = edit::from_onnx(current);
  choose_outputs(edited, outputs);
  return {SourceKind::onnx, edit::to_onnx(edited)};
}

void declare_inferred_shapes(edit::Model& model) {
  if (edit::infer_shapes(model)) log(LogLevel::debug, "Shape inference completed successfully");
}

void choose_outputs(edit::Model& model, const OutputChoice& choice) {
  if (choice.is_default()) return;
  // The outputs then have types, which most readers of a model want.
  edit::Model inferred = model;
  edit::infer_shapes(inferred);
  edit::Names names = choice.all             ? edit::computed_tensors(inferred.graph)
                      : choice.names.empty() ? edit::names_of(model.graph.outputs)
                                             : choice.names;
  const edit::NameSet defined = edit::names_defined(model.graph);
  for (const std::string& name : choice.excluded) {
    edit::require_tensor(defined, name);
    std::erase(names, name);
  }
  if (names.empty()) fail<InputError>("every output is excluded");
  edit::set_outputs(model.graph, names);
  const edit::Declarations known(inferred.graph);
  for (edit::Declaration& output : model.graph.outputs) output = known[output.name];
}

}  // namespace tinforge
