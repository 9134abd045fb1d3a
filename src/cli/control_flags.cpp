#include "cli/control_flags.hpp"

#include "base/targets.hpp"
#include "engine/streaming.hpp"
#include "toolkit/tune/routes.hpp"

namespace tinforge {

void add_control_flags(Command command, SessionOptions& session) {
  BuildControls& controls = session.controls;
  command.list("--knobs", "KNOB=VALUE", "In place of the defaults or the tuned ones; see tune",
               [&](const Words& words) {
                 for (const std::string& word : words) {
                   for (const auto& [knob, value] : parse_route(word)) {
                     session.engine.knobs[knob] = value;
                   }
                 }
               });
  command.option("--save-tactics,--save-tactic-replay", "FILE",
                 "Save each layer's tactic, in Polygraphy's JSON", controls.save_tactics);
  command.option("--load-tactics,--load-tactic-replay", "FILE",
                 "Build with those tactics, and time nothing", controls.load_tactics);
  command.option("--save-timing-cache", "FILE", "Add the build's choices and kernels to a file",
                 controls.save_timing_cache);
  command.option("--load-timing-cache", "FILE", "Time and compile nothing that the file holds",
                 controls.load_timing_cache);
  command.flag("--error-on-timing-cache-miss", session.controls.fails_on_timing_cache_miss,
               "Fail if a layer would have to be timed");
  command.list("--refit-from", "FILE", "Take the weights from an ONNX model or safetensors files",
               [&](const Words& paths) {
                 Words& weights = session.engine.weights;
                 weights.insert(weights.end(), paths.begin(), paths.end());
               });
  command.option(
      "--weight-streaming-budget", "BUDGET",
      "The weights that stay on the device, such as 25% or 512MiB [all]",
      [&](const std::string& text) { controls.weight_budget = parse_weight_budget(text); });
}

void check_saved_choices(const SessionOptions& session) {
  Words sources = session.input_files;
  sources.insert(sources.end(), {session.path, session.engine.calibration.cache});
  sources.insert(sources.end(), session.guard_files.begin(), session.guard_files.end());
  sources.insert(sources.end(), session.engine.plugins.begin(), session.engine.plugins.end());
  sources.insert(sources.end(), session.engine.weights.begin(), session.engine.weights.end());
  for (const std::string& path :
       {session.controls.save_tactics, session.controls.save_timing_cache}) {
    if (path.empty()) continue;
    refuse_overwriting(path, sources);
    require_writable(path);
  }
  const BuildControls& controls = session.controls;
  refuse_overwriting(controls.save_tactics,
                     {controls.load_timing_cache, controls.save_timing_cache});
  refuse_overwriting(controls.save_timing_cache, {controls.load_tactics});
}

}  // namespace tinforge
