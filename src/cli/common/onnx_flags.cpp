#include "cli/common/onnx_flags.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "cli/common/choices.hpp"
#include "cli/common/dialect.hpp"
#include "store/settings.hpp"

namespace tinforge {

namespace {

// Loading the model would refuse them.
void drop_tensorflow_flags(const Command& verb, ModelRequest& request) {
  const Words flags{"--ckpt", "--tf-outputs", "--opset", "--save-pb", "--save-tensorboard"};
  const auto given =
      std::ranges::find_if(flags, [&](const auto& flag) { return !verb.given(flag).empty(); });
  const Words paths = verb.given("MODEL");
  if (given == flags.end() || paths.empty() || is_tensorflow(type_of_model(paths[0], request)))
    return;
  verb.dialect().defaults.meet_useless_flag(*given + " needs a TensorFlow model");
  request.tensorflow = {};
}

}  // namespace

void add_external_data_flags(Command command, OnnxLoadOptions& load) {
  command.option("--external-data-dir", "DIR", "Where the external data is [the model's folder]",
                 load.external_data_folder);
  command.flag("--ignore-external-data", load.ignores_external_data,
               "Leave external data unread, and the references to it as they are");
}

void add_loading_flags(Command command, ModelRequest& request) {
  add_choice<ModelType>(command, "--model-type", "By default the file's name tells",
                        {{"onnx", ModelType::onnx},
                         {"engine", ModelType::engine},
                         {"safetensors", ModelType::safetensors},
                         {"trt-network-script", ModelType::network_script},
                         {"frozen", ModelType::frozen},
                         {"ckpt", ModelType::checkpoint},
                         {"keras", ModelType::keras}},
                        request.type);
  add_external_data_flags(command, request.load);
  command.flag("--fp-to-fp16", request.converts_to_float16,
               "Make the model's float32 tensors float16, but for its inputs and outputs");
  TensorFlowOptions& tensorflow = request.tensorflow;
  Command flags = command.group("TENSORFLOW");
  flags.option("--ckpt", "NAME", "The checkpoint in the folder [the latest]",
               tensorflow.checkpoint);
  flags.list("--tf-outputs", "NAME", "The graph's outputs, or `mark all`",
             [&](const Words& names) { tensorflow.outputs = names; });
  flags.option("--opset", "N", "The operator set to convert to",
               [&](const std::string& text) { tensorflow.opset = parse_integer(text, 1); });
  flags.output("--save-pb", "FILE", "Write the frozen graph", tensorflow.graph_path);
  flags.option("--save-tensorboard", "DIR", "Write the graph for TensorBoard",
               tensorflow.tensorboard_path);
  if (!command.dialect().defaults.refuses_useless_flags)
    command.before_running([command, &request] { drop_tensorflow_flags(command, request); });
}

void add_shape_inference_flags(Command command, ModelRequest& request) {
  if (request.infers_shapes) {
    command.flag(
        "--no-shape-inference", [&] { request.infers_shapes = false; },
        "Go by the shapes that the model declares");
  } else {
    command.flag("--shape-inference", request.infers_shapes,
                 "Declare the shapes that ONNX can infer");
  }
}

void add_output_flags(Command command, const std::string& prefix, OutputChoice& choice) {
  command.list("--" + prefix + "outputs", "NAME", "The tensors to have as outputs, or `mark all`",
               [&](const Words& names) {
                 choice.all = names == Words{"mark", "all"} || names == Words{"mark all"} ||
                              names == Words{"*"};
                 if (!choice.all)
                   choice.names.insert(choice.names.end(), names.begin(), names.end());
               });
  command.list("--" + prefix + "exclude-outputs", "NAME", "Tensors to leave out of the outputs",
               [&](const Words& names) {
                 choice.excluded.insert(choice.excluded.end(), names.begin(), names.end());
               });
}

void add_network_scripts_flag(Command command, Words& scripts) {
  command.list(
      "--trt-network-postprocess-script", "FILE.py[:FUNCTION]",
      "Functions, postprocess, that edit the engine's ONNX model",
      [&](const Words& specs) { scripts.insert(scripts.end(), specs.begin(), specs.end()); });
}

void add_saving_flags(Command command, OnnxSaveOptions& options) {
  command.optional_value("--save-external-data", "NAME",
                         "Write weights to a file beside the model [MODEL.data]",
                         options.external_data);
  command.option(
      "--external-data-size-threshold", "SIZE", "Smaller tensors stay in the model [1K]",
      [&](const std::string& text) { options.external_threshold = parse_byte_count(text); });
  command.flag("--no-save-all-tensors-to-one-file", options.splits_external_data,
               "Give each external tensor a file of its own");
}

void add_tensorflow_runner_flags(Command command, TensorFlowOptions& options) {
  Command flags = command.group("TENSORFLOW");
  flags.option("--gpu-memory-fraction", "X", "The share of a GPU's memory for --tf [0.9]",
               [&](const std::string& text) {
                 options.gpu_memory_fraction = parse_amount(text);
                 if (options.gpu_memory_fraction == 0 || options.gpu_memory_fraction > 1)
                   fail("it must be above 0 and at most 1");
               });
  flags.flag("--allow-growth", options.allows_growth, "Take that memory only as it is needed");
  flags.flag("--xla", options.uses_xla, "Compile the graph with XLA");
  flags.output("--save-timeline", "FILE", "Write a Chrome trace of the last run",
               options.timeline_path);
}

void save_model(const LoadedModel& loaded, const std::string& path, OnnxSaveOptions options) {
  options.weights_read = loaded.weights_read;
  print_result("Saving ONNX model to: " + path);
  const Words data_files = save_onnx(edit::to_onnx(loaded.model), path, options);
  if (data_files.size() == 1) print_result("Its external data is in: " + data_files[0]);
  if (data_files.empty() && (options.splits_external_data ||
                             options.external_threshold != OnnxSaveOptions().external_threshold)) {
    print_message("warning", "no tensor was saved as external data; see --save-external-data");
  }
}

}  // namespace tinforge
