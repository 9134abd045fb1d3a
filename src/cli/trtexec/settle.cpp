// What follows from several flags together.
#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "cli/trtexec/options.hpp"

namespace tinforge::trtexec {
namespace {

using Names = std::initializer_list<std::string_view>;

void exclude(const Options& options, std::string_view flag, Names others) {
  for (const std::string_view other : others) {
    if (options.has(flag) && options.has(other)) {
      fail<InputError>("--{} and --{} exclude each other", flag, other);
    }
  }
}

void need(const Options& options, Names flags, bool is_met, std::string_view what) {
  for (const std::string_view flag : flags) {
    if (options.has(flag) && !is_met) fail<InputError>("--{} needs {}", flag, what);
  }
}

void note_unused(Options& options, Names flags, std::string_view reason) {
  for (const std::string_view flag : flags) {
    if (options.has(flag))
      options.notices.push_back(fmt::format("--{} has no effect {}", flag, reason));
  }
}

void check_model(Options& options) {
  if (!options.has("onnx") && !options.has("loadEngine")) {
    fail<InputError>("Model missing: give --onnx or --loadEngine");
  }
  exclude(options, "loadEngine",
          {"saveEngine", "setBuildRoute", "tuneBuildRoutes", "tuneBuildRouteFile"});
  need(options, {"getPlanVersionOnly"}, options.has("loadEngine"), "--loadEngine");
  const bool refits_from_model =
      options.has("timeRefit") ||
      (options.has("loadEngine") && (options.has("refit") || options.strips_weights()));
  if (options.refit_from.empty() && refits_from_model) options.refit_from = options.onnx;
  need(options, {"timeRefit"}, !options.refit_from.empty(), "--onnx or --refitFromOnnx");
  if (options.has("loadEngine") && options.refit_from != options.onnx) {
    note_unused(options, {"onnx"}, "beside --loadEngine, unless the engine is refitted from it");
  }
}

void check_run(Options& options) {
  exclude(options, "includeDataTransfers", {"noDataTransfers"});
  exclude(options, "useCudaGraph", {"noCudaGraph"});
  if (options.has("skipInference") || options.has("timeDeserialize")) {
    note_unused(options,
                {"dumpOutput", "dumpProfile", "dumpRawBindingsToFile", "exportTimes",
                 "exportOutput", "exportProfile", "exportTrace", "saveDebugTensors",
                 "saveAllDebugTensors", "loadInputs", "loadRefOutputs", "tuningResultFile"},
                "when nothing is run");
  }
  if (!options.has("saveAllDebugTensors") && !options.has("saveDebugTensors")) {
    note_unused(options, {"markDebug", "markUnfusedTensorsAsDebugTensors"},
                "on the engine: any run can save any of its tensors");
  }
}

void check_accuracy(const Options& options) {
  need(options, {"loadRefOutputs"}, options.accuracy.threshold > 0,
       "an --accuracyThreshold above 0");
  need(options, {"accuracyThreshold", "accuracyAlgorithm", "atol", "rtol"},
       options.checks_accuracy(), "--loadRefOutputs");
  need(options, {"atol", "rtol"}, options.accuracy.kind == LossKind::l0, "--accuracyAlgorithm=l0");
  need(options, {"refPair"}, options.pairs.size() >= 2, "to be given for two pairs or more");
  for (const auto& [number, pair] : options.pairs) {
    need(options, {"refPair"}, !pair.inputs.empty() && !pair.outputs.empty(),
         fmt::format("both --loadInputs and --loadRefOutputs after it, which pair {} lacks",
                     number));
    need(options, {"loadRefOutputs"}, !pair.inputs.empty(), "--loadInputs");
  }
}

void check_tuning(const Options& options) {
  exclude(options, "tuneBuildRoutes", {"tuneBuildRouteFile"});
  for (const std::string_view flag : {"tuneBuildRoutes", "tuneBuildRouteFile"}) {
    exclude(options, flag, {"setBuildRoute", "skipInference", "timeDeserialize"});
  }
  need(options,
       {"tuningSearch", "tuningCacheFile", "tuningTimeOut", "tuningTrialTimeOut", "saveAllEngines",
        "dryRun"},
       options.tunes(), "--tuneBuildRoutes or --tuneBuildRouteFile");
  need(options, {"dryRun"}, options.sweep.search != Search::mixed,
       "a fast or full search: the second phase of mixed depends on the timings");
  if (options.has("dryRun")) return;
  need(options, {"saveAllEngines"}, options.has("saveEngine"), "--saveEngine");
  need(options, {"loadRefOutputs"}, !options.tunes() || options.has("saveEngine"),
       "--saveEngine in a sweep");
}

void settle_profiles(Options& options) {
  for (auto& [number, profile] : options.profiles) {
    if (number != std::ssize(options.engine.profiles)) {
      fail<InputError>("--profile={} is missing: profiles count from 0",
                       options.engine.profiles.size());
    }
    for (auto& [name, range] : profile) {
      const auto first_of = [](const Ints& a, const Ints& b, const Ints& c) {
        return !a.empty() ? a : !b.empty() ? b : c;
      };
      range = {first_of(range.min, range.opt, range.max), first_of(range.opt, range.max, range.min),
               first_of(range.max, range.opt, range.min)};
    }
    options.engine.profiles.push_back(profile);
  }
}

void settle_precision(Options& options) {
  EngineOptions& engine = options.engine;
  engine.tf32 = !options.has("noTF32");
  exclude(options, "fp8", {"int8", "best"});
  exclude(options, "best", {"stronglyTyped"});
  if (options.has("stronglyTyped")) {
    note_unused(options,
                {"fp16", "bf16", "int8", "fp8", "calib", "layerPrecisions", "layerOutputTypes"},
                "with --stronglyTyped");
    return;
  }
  if (options.has("bf16")) engine.precision = Precision::bf16;
  if (options.has("fp16") || options.has("best")) {
    engine.precision = Precision::fp16;
    note_unused(options, {"bf16"}, "where float16 is permitted too");
  }
  if (options.has("fp8")) engine.quantization = Quantization::fp8;
  if (options.has("int8") || options.has("best")) engine.quantization = Quantization::int8;

  std::error_code missing;
  if (engine.quantization == Quantization::none) {
    note_unused(options, {"calib"}, "without --int8");
  } else if (std::filesystem::exists(options.calibration_cache, missing)) {
    engine.calibration.cache = options.calibration_cache;
  } else if (options.has("calib")) {
    options.warnings.push_back(
        fmt::format("There is no calibration cache '{}'", options.calibration_cache));
  }

  if (options.constraints == "none") {
    note_unused(options, {"layerPrecisions", "layerOutputTypes"}, "without --precisionConstraints");
    return;
  }
  engine.obeys_layer_precisions = options.constraints == "obey";
  engine.layer_precisions = options.layer_precisions;
  // The last pattern that matches counts, and here the most exact one should.
  std::ranges::stable_sort(engine.layer_precisions, {}, [](const LayerPrecision& request) {
    return request.pattern == "*" ? 0 : request.pattern.find('*') != std::string::npos ? 1 : 2;
  });
}

}  // namespace

void settle(Options& options) {
  check_model(options);
  check_run(options);
  check_accuracy(options);
  check_tuning(options);
  if (options.tunes() && !options.has("tuningCacheFile")) {
    options.files.push_back({"--tuningCacheFile", options.sweep.journal, FileRole::update});
  }
  if (options.has("noBuilderCache") || options.has("noCompilationCache")) {
    options.engine.cache.mode = CacheMode::off;
  }
  if (options.has("loadEngine")) {
    options.engine = {.device = options.engine.device,
                      .cache = options.engine.cache,
                      .plugins = options.engine.plugins,
                      .weight_streaming_budget = options.engine.weight_streaming_budget};
    return;
  }
  settle_profiles(options);
  settle_precision(options);
}

std::vector<std::string> data_files(const Options& options) {
  std::vector<std::string> paths;
  for (const auto& [number, pair] : options.pairs) {
    for (const Files* files : {&pair.inputs, &pair.outputs}) {
      for (const auto& [name, path] : *files) paths.push_back(path);
    }
  }
  return paths;
}

}  // namespace tinforge::trtexec
