#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/trtexec/flags.hpp"
#include "cli/trtexec/values.hpp"
#include "tools/session/session.hpp"

namespace tinforge::trtexec {
namespace {

using enum Support;
using Text = std::string_view;

constexpr double kMostSeconds = 1e9;

double milliseconds(Text text) { return real_number(text, 0, kMostSeconds) / 1e3; }
double seconds_or_endless(Text text) {
  return text == "-1" ? HUGE_VAL : real_number(text, 0, kMostSeconds);
}

void add_files(Options& o, Text text, Files& files, FileRole role = FileRole::input) {
  if (!files.empty()) fail<InputError>("it is given more than once, with no --refPair between");
  const std::string flag = o.flag;
  for (const auto& [name, path] : named_values(text)) {
    // Each tensor's file is an output of its own.
    o.flag = fmt::format("{}={}", flag, name);
    files[name] = o.file(path, role);
  }
}

void take_pair(Options& o, Text text) {
  o.current_pair = whole_number(text, 0);
  if (!o.pairs.try_emplace(o.current_pair).second) {
    fail<InputError>("pair {} has been given before", o.current_pair);
  }
}

void take_budget(Options& o, Text text) {
  if (text == "-1") o.notices.emplace_back("The automatic budget keeps all weights on the device");
  set_weight_budget(o.engine, text);
}

void take_percentiles(Options& o, Text text) {
  o.percentiles.clear();
  for (const Text part : split(text, ',')) o.percentiles.push_back(real_number(part, 0, 100));
}

void take_debug_formats(Options& o, Text text) {
  constexpr std::array kFormats{"summary", "numpy", "string", "raw"};
  for (const Text part : split(text, ',')) {
    o.debug_formats.insert(kFormats[choice(part, {"summary", "numpy", "string", "raw"})]);
  }
}

void take_algorithm(Options& o, Text text) {
  o.accuracy.kind = static_cast<LossKind>(choice(text, {"l0", "l1", "l2", "lInf", "cos"}));
}

void take_route(Options& o, Text text) {
  for (const auto& [knob, value] : parse_route(text)) o.engine.knobs[knob] = value;
}

FlagGroup inference_flags() {
  return {
      "Inference",
      false,
      {
          {"shapes=SHAPES", "The shapes to run; alone, they are also the profile that is built",
           [](Options& o, Text v) { o.shapes = shapes(v); }},
          {"useProfile=N", "The profile to run (0)",
           [](Options& o, Text v) { o.bench.profile = whole_number(v, 0); }},
          {"loadInputs=FILES", "Raw inputs, such as x:x.bin,y:y.bin; others are generated",
           [](Options& o, Text v) { add_files(o, v, o.pairs[o.current_pair].inputs); }, repeats},
          {"warmUp=MS", "The least time to warm up (200)",
           [](Options& o, Text v) { o.bench.warm_up_seconds = milliseconds(v); }},
          {"duration=S", "The least time to measure (3); -1 for ever",
           [](Options& o, Text v) { o.bench.seconds = seconds_or_endless(v); }},
          {"iterations=N", "The least number of runs to measure on each stream (10)",
           [](Options& o, Text v) { o.bench.iterations = whole_number(v, 0); }},
          {"sleepTime=MS", "A delay before the first run",
           [](Options& o, Text v) { o.bench.delay_seconds = milliseconds(v); }},
          {"idleTime=MS", "A gap between runs",
           [](Options& o, Text v) { o.bench.idle_seconds = milliseconds(v); }},
          {"infStreams,streams=N", "Contexts that run side by side (1)",
           [](Options& o, Text v) { o.bench.streams = whole_number(v, 1, kMostStreams); }},
          {"threads", "Drive each stream from a thread of its own",
           [](Options& o, Text) { o.bench.has_thread_per_stream = true; }},
          {"includeDataTransfers", "Copy the inputs and outputs in each run",
           [](Options& o, Text) { o.bench.includes_transfers = true; }},
          {"noDataTransfers", "Do not (default)"},
          {"exposeDMA", "Start no run of a stream before its last has ended",
           [](Options& o, Text) { o.bench.queues_ahead = false; }},
          {"noCudaGraph", "Launch each kernel from the host",
           [](Options& o, Text) { o.bench.allows_replays = false; }},
          {"useCudaGraph", "Replay runs as CUDA graphs (default)"},
          {"useSpinWait", "The driver chooses how to wait", nullptr, hint},
          {"noSpinWait", "The driver chooses how to wait", nullptr, hint},
          {"useManagedMemory", "Inputs and outputs are in the device's own memory", nullptr, hint},
          {"allocationStrategy=MODE", "Scratch memory is sized for the shapes that run",
           [](Options&, Text v) { choice(v, {"static", "profile", "runtime"}); }, hint},
          {"persistentCacheRatio=SHARE", "No part of the cache is set aside",
           [](Options&, Text v) { real_number(v, 0, 1); }, hint},
          {"weightStreamingBudget=BUDGET",
           "The weights that stay on the device: N% or bytes; -1 and -2 keep all", take_budget},
          {"timeDeserialize", "Time 20 loads of the engine, and stop"},
          {"timeRefit", "Time a refit from --refitFromOnnx or --onnx"},
      }};
}

FlagGroup reporting_flags() {
  return {
      "Reporting",
      false,
      {
          {"help", "Print this; also -h"},
          {"verbose", "Log the time of every tactic"},
          {"avgRuns=N", "The runs in each line of the trace (10)",
           [](Options& o, Text v) { o.runs_per_average = whole_number(v, 1); }},
          {"percentile=LIST", "The percentiles to report (90,95,99)", take_percentiles},
          {"dumpOutput", "Print the outputs"},
          {"dumpRawBindingsToFile",
           "Write each input and output to NAME.input.1.3.8.fp32.raw and the like"},
          {"dumpProfile",
           "Print each layer's time, and its FLOP/s and bytes/s beside the device's"},
          {"separateProfileRun", "Profile after the timed runs (default)"},
          {"dumpLayerInfo", "Print the layers"},
          {"dumpOptimizationProfile", "Print the profiles"},
          {"dumpRefit", "Print the weights that a refit can replace"},
          {"exportTimes=FILE", "The times of each run, as JSON",
           [](Options& o, Text v) { o.export_times = o.file(v, FileRole::output); }},
          {"exportOutput=FILE", "The outputs, as JSON",
           [](Options& o, Text v) { o.export_output = o.file(v, FileRole::output); }},
          {"exportProfile=FILE", "The time of each layer, as JSON",
           [](Options& o, Text v) { o.export_profile = o.file(v, FileRole::output); }},
          {"exportLayerInfo=FILE", "The layers, as JSON",
           [](Options& o, Text v) { o.export_layer_info = o.file(v, FileRole::output); }},
          {"exportTrace=FILE", "Tinforge's own: runs and layers, for Perfetto or chrome://tracing",
           [](Options& o, Text v) { o.export_trace = o.file(v, FileRole::output); }},
          {"markDebug=NAMES", "The tensors for --saveAllDebugTensors",
           [](Options& o, Text v) { o.debug_marks = names(v); }},
          {"markUnfusedTensorsAsDebugTensors",
           "Also the result of each layer, as when none is marked"},
          {"saveDebugTensors=FILES", "Write any tensors of the model as raw files",
           [](Options& o, Text v) { add_files(o, v, o.debug_files, FileRole::output); }},
          {"saveAllDebugTensors=FORMATS", "Write the marked tensors: summary, numpy, string, raw",
           take_debug_formats},
      }};
}

FlagGroup accuracy_flags() {
  return {
      "Accuracy",
      false,
      {
          {"loadRefOutputs=FILES", "The raw outputs that --loadInputs should give",
           [](Options& o, Text v) { add_files(o, v, o.pairs[o.current_pair].outputs); }, repeats},
          {"refPair=N", "Starts one of several pairs of --loadInputs and --loadRefOutputs",
           take_pair, repeats},
          {"accuracyThreshold=LOSS", "A loss of this or more fails, as a NaN does",
           [](Options& o, Text v) { o.accuracy.threshold = real_number(v, 0, 1e300); }},
          {"accuracyAlgorithm=NAME", "l0 (default), l1, l2, lInf or cos", take_algorithm},
          {"atol=X", "For l0 (1e-5)",
           [](Options& o, Text v) { o.accuracy.atol = real_number(v, 0); }},
          {"rtol=X", "For l0 (1e-5)",
           [](Options& o, Text v) { o.accuracy.rtol = real_number(v, 0); }},
      }};
}

FlagGroup tuning_flags() {
  return {"Tuning",
          false,
          {
              {"helpBuildRoute[=KNOB]", "Print all knobs, or one, as JSON",
               [](Options& o, Text v) { o.knob_asked = v.substr(v.starts_with('-') ? 1 : 0); }},
              {"setBuildRoute=ROUTE", "Build with these knobs, such as \"-a=x -b=y\"", take_route},
              {"tuneBuildRoutes=EXPR", "Search these routes, such as \"-a=[x|y] -b=z\"",
               [](Options& o, Text v) { o.sweep.expression = v; }},
              {"tuneBuildRouteFile=FILE", "The same from the lines of a file",
               [](Options& o, Text v) { o.route_file = o.file(v, FileRole::input); }},
              {"tuningSearch=NAME", "fast (default), full or mixed",
               [](Options& o, Text v) { o.sweep.search = parse_search(v); }},
              {"tuningCacheFile=FILE", "The journal (best_config.json)",
               [](Options& o, Text v) { o.sweep.journal = o.file(v, FileRole::update); }},
              {"tuningTimeOut=S", "Start no trial after this time; -1 for no limit",
               [](Options& o, Text v) { o.sweep.limit_seconds = seconds_or_endless(v); }},
              {"tuningTrialTimeOut=S",
               "Tinforge's own: stop a trial this long past its --duration (600)",
               [](Options& o, Text v) { o.sweep.trial_limit_seconds = seconds_or_endless(v); }},
              {"saveAllEngines", "Keep each trial's engine as <saveEngine>.iter<N>",
               [](Options& o, Text) { o.sweep.saves_all_engines = true; }},
              {"dryRun", "List the routes, and build nothing"},
              {"continue", "Go on with the sweep of --tuningCacheFile"},
              {"tuningResultFile=FILE", "Write one run's time and losses, as JSON",
               [](Options& o, Text v) { o.result_file = o.file(v, FileRole::output); }},
          }};
}

}  // namespace

std::vector<FlagGroup> run_flags() {
  return {inference_flags(), reporting_flags(), accuracy_flags(), tuning_flags()};
}

}  // namespace tinforge::trtexec
