#pragma once

#include <string>

#include "cli/common/command.hpp"
#include "frontend/onnx/edit/save.hpp"
#include "tools/session/model_file.hpp"

namespace tinforge {

/// --external-data-dir and --ignore-external-data.
void add_external_data_flags(Command command, OnnxLoadOptions& load);
/// Those, --model-type, --fp-to-fp16, and the flags for reading TensorFlow's models.
void add_loading_flags(Command command, ModelRequest& request);
/// --shape-inference, or --no-shape-inference if the request has it on.
void add_shape_inference_flags(Command command, ModelRequest& request);
/// --PREFIXoutputs and --PREFIXexclude-outputs, for a prefix such as "onnx-".
void add_output_flags(Command command, const std::string& prefix, OutputChoice& choice);
void add_network_scripts_flag(Command command, Words& scripts);
/// --save-external-data and those that go with it.
void add_saving_flags(Command command, OnnxSaveOptions& options);
/// The flags that only running TensorFlow takes.
void add_tensorflow_runner_flags(Command command, TensorFlowOptions& options);

/// Saves a model, and says so.
void save_model(const LoadedModel& loaded, const std::string& path, OnnxSaveOptions options);

}  // namespace tinforge
