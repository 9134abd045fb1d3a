#include "cli/common/control_flags.hpp"

#include "tools/session/session.hpp"
#include "tools/tune/routes.hpp"

namespace tinforge {

void add_control_flags(Command command, SessionOptions& session) {
  TacticOptions& tactics = session.engine.tactics;
  command.list("--knobs", "KNOB=VALUE", "In place of the defaults or the tuned ones; see tune",
               [&](const Words& words) {
                 for (const std::string& word : words) {
                   for (const auto& [knob, value] : parse_route(word)) {
                     session.engine.knobs[knob] = value;
                   }
                 }
               });
  command.output("--save-tactics", "FILE", "Save each layer's tactic, in Polygraphy's JSON",
                 tactics.save_tactics, "--load-tactics");
  command.option("--load-tactics", "FILE", "Build with those tactics, and time nothing",
                 tactics.load_tactics);
  command.option("--save-timing-cache", "FILE", "Add the build's choices and kernels to a file",
                 tactics.save_timing_cache);
  command.mark_update("--save-timing-cache", "--load-timing-cache");
  command.option("--load-timing-cache", "FILE", "Time and compile nothing that the file holds",
                 tactics.load_timing_cache);
  command.flag("--error-on-timing-cache-miss", tactics.fails_on_timing_cache_miss,
               "Fail if a layer would have to be timed");
  command.list("--refit-from", "FILE", "Take the weights from an ONNX model or safetensors files",
               [&](const Words& paths) {
                 Words& weights = session.engine.weights;
                 weights.insert(weights.end(), paths.begin(), paths.end());
               });
  command.option("--weight-streaming-budget", "BUDGET",
                 "The weights that stay on the device, such as 25% or 512MiB [all]",
                 [&](const std::string& text) { set_weight_budget(session.engine, text); });
}

std::string flag_that_needs_an_engine(const SessionOptions& session) {
  const TacticOptions& tactics = session.engine.tactics;
  if (!session.engine.weights.empty()) return "--refit-from";
  if (!tactics.save_tactics.empty()) return "--save-tactics";
  if (!tactics.load_tactics.empty()) return "--load-tactics";
  if (!tactics.save_timing_cache.empty()) return "--save-timing-cache";
  if (!tactics.load_timing_cache.empty()) return "--load-timing-cache";
  if (tactics.fails_on_timing_cache_miss) return "--error-on-timing-cache-miss";
  if (!session.engine.weight_streaming_budget.empty()) return "--weight-streaming-budget";
  return "";
}

}  // namespace tinforge
