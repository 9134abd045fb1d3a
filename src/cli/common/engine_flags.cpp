#include "cli/common/engine_flags.hpp"

#include "base/error.hpp"
#include "cli/common/onnx_flags.hpp"

namespace tinforge {

void EngineFlags::add_to(Command command) {
  command.flag("--strip-weights", strips_weights, "Save the engine without its weights");
  ModelFlags::add_to(command);
  add_iterations_flag(command, session);
  Command loading = command.group("LOADING");
  add_loading_flags(loading, request);
  add_shape_inference_flags(loading, request);
  add_output_flags(loading, "onnx-", request.outputs);
  add_output_flags(loading, "trt-", engine_outputs);
  add_network_scripts_flag(loading, network_scripts);
}

SessionOptions EngineFlags::load() const {
  if (prints_json) fail<UsageError>("this verb does not print --json");
  SessionOptions loaded = options();
  loaded.engine.input_shapes = loaded.input_shapes;
  ModelRequest how = request;
  if (!engine_outputs.is_default()) how.outputs = engine_outputs;
  if (!network_scripts.empty()) {
    const OutputChoice outputs = std::exchange(how.outputs, {});
    loaded.source =
        source_after_scripts(load_model(loaded.path, how).model, network_scripts, outputs);
  } else if (type_of_model(loaded.path, how) != ModelType::engine ||
             changes_model(loaded.path, how)) {
    loaded.source = load_source(loaded.path, how);
  }
  return loaded;
}

}  // namespace tinforge
