// Polygraphy's flags whose values are not read. One that would change a result is refused, and any
// other has a notice.
#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/polygraphy/parts.hpp"

namespace tinforge::polygraphy {
namespace {

constexpr std::string_view kIsTensorRts = "it is TensorRT's own";

// Flags are listed with spaces between them, each with argparse's sign for its number of values:
// "--bare --one=1 --some=+ --any=*". One that the verb has already is passed over.
void add_each(Command verb, std::string_view flags,
              const std::function<void(const std::string& name)>& take) {
  for (const std::string_view flag : split(flags, ' ')) {
    const std::string name(flag.substr(0, flag.find('=')));
    const Arity arity = flag.ends_with("=1")   ? Arity::one
                        : flag.ends_with("=+") ? Arity::some
                        : flag.ends_with("=*") ? Arity::any
                                               : Arity::none;
    if (!verb.has_flag(name)) verb.unread(name, arity, [take, name] { take(name); });
  }
}

void quiet(Command verb, std::string_view flags) {
  add_each(verb, flags, [](const std::string& /*name*/) {});
}

void needless(Command verb, std::string_view flags, std::string_view reason) {
  add_each(verb, flags, [=](const std::string& name) { say_needless(verb, name, reason); });
}

void refuse(Command verb, std::string_view flags, std::string_view reason) {
  add_each(verb, flags, [reason](const std::string& name) {
    fail<UsageError>("{} is not supported: {}", name, reason);
  });
}

void add_network_flags(Command verb) {
  needless(verb, "--strongly-typed",
           "tensors keep the model's types unless a precision is permitted");
  needless(verb, "--plugin-instancenorm --onnx-flags=+", kIsTensorRts);
  refuse(verb, "--tensor-dtypes=+", "inputs and outputs keep the model's types");
  // Only a run shows these tensors.
  const auto add_marks = verb.name() == "run" ? refuse : needless;
  add_marks(verb, "--mark-debug=+ --mark-unfused-tensors-as-debug-tensors",
            "use `run --trt-outputs`, or `debug locate`");
  quiet(verb, "--trt-network-func-name=1");
}

void add_config_flags(Command verb) {
  needless(verb, "--refittable", "every engine can be refitted");
  needless(verb, "--weight-streaming", "every engine can stream its weights");
  needless(verb, "--version-compatible --exclude-lean-runtime --load-runtime=1",
           "every later release opens an engine");
  needless(verb, "--hardware-compatibility-level=1", "an engine is tuned again on another device");
  needless(verb, "--sparse-weights", "sparse weights are multiplied as dense ones");
  needless(verb, "--direct-io", "inputs and outputs are read and written as they are");
  needless(verb, "--disable-compilation-cache", "see --no-cache");
  needless(verb,
           "--allow-gpu-fallback --tactic-sources=* --preview-features=* --max-aux-streams=1 "
           "--tiling-optimization-level=1 --quantization-flags=* --profiling-verbosity=1 "
           "--regression-cutoff=1 --trt-safety-restricted",
           kIsTensorRts);
  refuse(verb, "--use-dla", "Tinforge has no such target");
  refuse(verb, "--trt-config-postprocess-script=1", "use --trt-config-script");
  quiet(verb, "--trt-config-func-name=1");
}

void add_runner_flags(Command verb) {
  needless(verb, "--use-subprocess", "other runtimes always run in one");
  needless(verb, "--allocation-strategy=1", "memory is planned for the shapes of each run");
  needless(verb,
           "--save-heatmaps=1 --show-heatmaps --save-error-metrics-plot=1 "
           "--show-error-metrics-plot",
           "nothing is plotted, but see --report");
  needless(verb, "--minimum-segment-size=1 --dynamic-op", "it is for --tftrt");
  refuse(verb, "--tftrt", "use --trt");
}

void add_pattern_flags(Command verb) {
  needless(verb,
           "--input-shapes=+ --seed=1 --val-range=+ --int-min=1 --int-max=1 --float-min=1 "
           "--float-max=1 --iterations=1 --load-inputs=+ --data-loader-script=1 "
           "--data-loader-func-name=1 --data-loader-backend-module=1",
           "the model is not run");
}

void add_template_flags(Command verb) {
  if (verb.name() == "trt-config") {
    needless(verb, "--model-type=1", "the model is not read");
    return refuse(verb, "--strip-plan", "give it to the command that saves the engine");
  }
  refuse(verb, "--fp-to-fp16", "use `convert` first");
  if (verb.name() == "onnx-gs") return needless(verb, "--input-shapes=+", "the model is not run");
  refuse(verb, "--ckpt=1 --tf-outputs=+ --opset=1", "use `convert` first");
  refuse(verb, "--plugins=+ --layer-precisions=+ --trt-network-postprocess-script=+",
         "give it to the command that uses the script");
  needless(verb, "--model-type=1", "the script loads an ONNX model");
  add_network_flags(verb);
}

}  // namespace

void say_needless(const Command& verb, const std::string& flag, std::string_view reason) {
  verb.before_running([=] { log(LogLevel::notice, "{} has no effect: {}", flag, reason); });
}

void add_unread_flags(Command verb) {
  const std::string name = verb.name();
  if (name == "trt-config" || name == "trt-network" || name == "onnx-gs") add_template_flags(verb);
  if (verb.has_flag("--optimization-level")) {
    add_network_flags(verb);
    add_config_flags(verb);
  }
  if (verb.has_flag("--display-as")) {
    add_network_flags(verb);
    needless(verb, "--load-runtime=1 --combine-tensor-info=1", kIsTensorRts);
    needless(verb, "--layer-precisions=+ --save-timing-cache=1", "no engine is tuned");
  }
  if (verb.has_flag("--tf")) add_runner_flags(verb);
  if (verb.has_flag("--plugin-dir")) add_pattern_flags(verb);
  if (name == "lint") needless(verb, "--providers=+", "the model is checked on the CPU");
  if (verb.has_flag("--data-loader-script")) {
    quiet(verb, "--data-loader-func-name=1");
    needless(verb, "--iterations=1", "only the first set of inputs is used");
  }
  // These ask for what is always done.
  if (verb.has_flag("--tf-outputs")) quiet(verb, "--freeze-graph");
  if (verb.has_flag("--shape-inference") || verb.has_flag("--no-shape-inference"))
    quiet(verb, "--no-onnxruntime-shape-inference");
}

}  // namespace tinforge::polygraphy
