#include "base/file_ledger.hpp"
#include "cli/common/choices.hpp"
#include "cli/common/control_flags.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/engine_flags.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "engine/open.hpp"
#include "engine/options.hpp"
#include "formats/extensions.hpp"
#include "tools/external/python.hpp"

namespace tinforge {
namespace {

struct ConvertFlags : EngineFlags {
  std::string output;
  std::optional<ModelType> target;
  OnnxSaveOptions saving;
};

ModelType target_of(const ConvertFlags& flags) {
  if (flags.output.empty()) fail<UsageError>("give the file to write with -o");
  if (flags.target) return *flags.target;
  if (has_extension(flags.output, ".onnx")) return ModelType::onnx;
  if (has_extension(flags.output, ".safetensors")) return ModelType::safetensors;
  if (has_extension(flags.output, ".engine") || has_extension(flags.output, ".plan"))
    return ModelType::engine;
  fail<UsageError>(
      "name the output NAME.onnx, NAME.engine or NAME.safetensors, or give --convert-to");
}

void warn_of_build_flags(const ConvertFlags& flags) {
  const SessionOptions options = flags.options();
  const std::string flag = flag_that_needs_an_engine(options);
  if (!flag.empty() && flags.dialect().defaults.refuses_useless_flags)
    fail<UsageError>("{} needs an engine as the output", flag);
  if (!flag.empty() || overridden({}, options.engine) != BuildSettings() ||
      !options.input_shapes.empty() || !flags.engine_outputs.is_default() ||
      !flags.network_scripts.empty() || flags.strips_weights || flags.prints_json) {
    print_message("warning", "no engine is built, so the flags for that have no effect");
  }
}

void convert_to_onnx(const ConvertFlags& flags) {
  save_model(load_model(flags.session.path, flags.request), flags.output, flags.saving);
}

void convert_to_engine(const ConvertFlags& flags) {
  if (flags.saving.external_data) {
    flags.dialect().defaults.meet_useless_flag("an engine has no external data");
  } else if (!flags.saving.is_default()) {
    print_message("warning",
                  "an engine has no external data, so the flags for that have no effect");
  }
  SessionOptions options = flags.load();
  options.engine.tactics.retunes = true;
  const Session session(options);
  clear_progress();
  print_result("Saving engine to " + flags.output);
  Engine(session.engine()).save(flags.output, {.strips_weights = flags.strips_weights});
}

int convert(const ConvertFlags& flags) {
  ModelType target = target_of(flags);
  if (target == ModelType::network_script) {
    print_message("notice", "Tinforge's network is the ONNX model, so that is what is saved");
    target = ModelType::onnx;
  }
  const std::string& path = flags.session.path;
  // Only an ONNX model may be edited in place.
  if (target != ModelType::onnx) declare_input(path);
  if (target != ModelType::engine) warn_of_build_flags(flags);
  if (target == ModelType::safetensors) {
    if (flags.request.converts_to_float16) fail<UsageError>("--fp-to-fp16 needs an ONNX model");
    return run_python("convert", {path, flags.output});
  }
  target == ModelType::onnx ? convert_to_onnx(flags) : convert_to_engine(flags);
  return 0;
}

}  // namespace

void add_convert(Command root) {
  const auto flags = std::make_shared<ConvertFlags>();
  Command command = root.verb(
      "convert", "Turn a model into ONNX or an engine, or a PyTorch checkpoint into safetensors",
      [flags] { return convert(*flags); });
  command.output("-o,--output", "FILE", "A .onnx, .engine or .safetensors file", flags->output,
                 "MODEL");
  add_choice<ModelType>(command, "--convert-to", "By default the output's name tells",
                        {{"onnx", ModelType::onnx},
                         {"trt", ModelType::engine},
                         {"onnx-like-trt-network", ModelType::network_script}},
                        flags->target);
  flags->add_to(command);
  add_saving_flags(command.group("SAVING"), flags->saving);
}

}  // namespace tinforge
