#include "cli/common/choices.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/round_flags.hpp"
#include "cli/common/shapes.hpp"
#include "cli/verbs/model_text.hpp"
#include "cli/verbs/model_tools.hpp"
#include "tools/debug/reduce.hpp"
#include "tools/surgery/surgery.hpp"

namespace tinforge {
namespace {

struct ReduceFlags {
  std::string path;
  std::string output;
  std::string good_output;
  ModelRequest request;
  ModelRequest inference{.infers_shapes = true};
  ReduceOptions options;
  RoundFlags rounds;
};

int reduce(const ReduceFlags& flags) {
  if (flags.output.empty() && flags.good_output.empty())
    fail<UsageError>("give a file to write with -o or --min-good");
  ReduceOptions options = flags.options;
  if (!options.reduces_inputs && !options.reduces_outputs) {
    fail<UsageError>("--no-reduce-inputs and --no-reduce-outputs leave nothing to do");
  }
  LoadedModel loaded = load_model(flags.path, flags.request);
  sanitize_model(loaded.model,
                 {.infers_shapes = flags.inference.infers_shapes, .data = options.data});
  // The rounds' data is removed with their model, so it never has the name that the user chose.
  if (options.saving.external_data) options.saving.external_data = "";
  options.saving.weights_read = loaded.weights_read;
  Rounds rounds = flags.rounds.start();
  const ReducedModel reduction = reduce_model(loaded.model, options, rounds);
  print_tally(rounds);
  if (reduction.has_failed) {
    print_result("Minimum Bad Model:\n" +
                 describe_model(reduction.bad, {.layers = reduction.bad.graph.nodes.size() < 10}));
  } else {
    print_message("warning",
                  "every round passed, that of the whole model too, so nothing was reduced");
  }
  if (!flags.output.empty()) {
    save_model({reduction.bad, loaded.weights_read}, flags.output, flags.options.saving);
  }
  if (flags.good_output.empty()) return 0;
  if (reduction.good)
    save_model({*reduction.good, loaded.weights_read}, flags.good_output, options.saving);
  if (!reduction.good)
    print_message("warning", "no smaller model passed, so --min-good has nothing to write");
  return 0;
}

}  // namespace

void add_debug_reduce(Command debug) {
  const auto flags = std::make_shared<ReduceFlags>();
  ReduceOptions& options = flags->options;
  Command command = debug.verb("reduce", "Shrink a model to the few nodes that fail a check",
                               [flags] { return reduce(*flags); });
  command.positional("MODEL", flags->path, "An ONNX model");
  command.output("-o,--output", "FILE", "The smallest model that fails", flags->output);
  command.output("--min-good", "FILE", "Also write a model near it that passes",
                 flags->good_output);
  add_choice<bool>(command, "--mode", "linear tries every cut [bisect]",
                   {{"bisect", false}, {"linear", true}}, options.is_linear);
  command.flag(
      "--no-reduce-inputs", [&] { options.reduces_inputs = false; }, "Keep the model's start");
  command.flag(
      "--no-reduce-outputs", [&] { options.reduces_outputs = false; }, "Keep the model's end");
  flags->rounds.add_to(command, "polygraphy_debug.onnx");
  Command inputs =
      command.group("INPUTS (for the run that gives shapes and the values of cut branches)");
  add_shapes_flag(inputs, "--model-input-shapes", "Shapes to fix the inputs at",
                  options.data.input_shapes);
  inputs.flag("--force-fallback-shape-inference", options.always_runs,
              "Take all shapes from that run");
  add_shape_inference_flags(inputs, flags->inference);
  add_data_flags(inputs, options.data);
  add_loading_flags(command.group("LOADING"), flags->request);
  add_saving_flags(command.group("SAVING"), options.saving);
}

}  // namespace tinforge
