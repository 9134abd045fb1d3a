#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/trtexec/flags.hpp"
#include "cli/trtexec/values.hpp"
#include "frontend/external_ops.hpp"
#include "store/settings.hpp"

namespace tinforge::trtexec {
namespace {

using enum Support;
using Text = std::string_view;

constexpr Text kNeedsDla = "It needs NVIDIA's DLA";
constexpr Text kNeedsSafety = "It needs TensorRT's safety runtime";
constexpr Text kForDla = "It is for NVIDIA's DLA";
constexpr Text kForSafety = "It is for TensorRT's safety runtime";
constexpr Text kForLean = "It is for TensorRT's lean runtime; every later release opens an engine";
constexpr Text kIsPortable =
    "Every engine opens on other devices and releases, which tune it again";
constexpr Text kCalibrationShapes =
    "Calibration without a cache uses the shapes that are tuned for";

template <Ints ShapeRange::* kBound>
void take_bound(Options& o, Text text) {
  for (const auto& [name, shape] : shapes(text)) {
    Ints& bound = o.profiles[o.current_profile][name].*kBound;
    if (!bound.empty()) fail<InputError>("profile {} has '{}' already", o.current_profile, name);
    bound = shape;
  }
}

void take_profile(Options& o, Text text) {
  o.current_profile = whole_number(text, 0);
  o.profiles.try_emplace(o.current_profile);
}

// A bare number counts MiB.
void take_workspace(Options& o, Text text) {
  const bool is_bare = text.find_first_not_of("0123456789.") == Text::npos;
  o.engine.workspace_limit = parse_byte_count(std::string(text) + (is_bare ? "M" : ""));
  if (o.engine.workspace_limit != 0) return;
  o.engine.workspace_limit.reset();
  o.notices.emplace_back("A workspace of 0 has no effect. Some layers cannot do without one");
}

void take_pools(Options& o, Text text) {
  for (const auto& [pool, size] : named_values(text)) {
    const int kind =
        choice(pool, {"workspace", "tacticSharedMem", "dlaSRAM", "dlaLocalDRAM", "dlaGlobalDRAM"});
    if (kind == 0) {
      take_workspace(o, size);
    } else {
      o.notices.push_back(fmt::format("The pool {} has no effect. {}", pool,
                                      kind == 1 ? "Kernels use what the GPU has" : kForDla));
    }
  }
}

void take_layer_types(Options& o, Text text) {
  for (const auto& [pattern, types] : named_values(text, true)) {
    DataType widest = DataType::int8;
    for (const Text name : split(types, '+')) {
      if (size_of(data_type(name)) >= size_of(widest)) widest = data_type(name);
    }
    if (pattern.empty()) {
      o.notices.push_back(fmt::format(
          "{0}={1} names no layer, so it has no effect; *:{1} names all", o.flag, types));
    } else if (is_float(widest) || size_of(widest) == 1) {
      o.layer_precisions.push_back({pattern, widest});
    } else {
      o.notices.push_back(
          fmt::format("{}:{} has no effect. Integers keep their types", pattern, types));
    }
  }
}

void take_plugin(Options& o, Text text) {
  if (!is_tensorrt_plugin_library(std::string(text))) {
    o.engine.plugins.push_back(o.file(text, FileRole::input));
    return;
  }
  o.notices.push_back(fmt::format("'{}' is not loaded: Tinforge uses its own operators", text));
}

void take_plugin_to_save(Options& o, Text text) {
  take_plugin(o, text);
  o.notices.push_back(fmt::format("engines hold no library: name '{}' again to load one", text));
}

void take_device(Options& o, Text text) {
  if (text.find_first_not_of("0123456789") != Text::npos) {
    o.engine.device = text;
  } else if (const int number = whole_number(text, 0); number > 0) {
    o.engine.device = fmt::format("cuda:{}", number);
  }
}

void take_dla_core(Options& /*o*/, Text text) {
  if (whole_number(text, -1) >= 0) fail<InputError>("a core is not supported. {}", kNeedsDla);
}

void take_layer_devices(Options& /*o*/, Text text) {
  for (const auto& [layer, device] : named_values(text)) {
    if (choice(device, {"GPU", "DLA"}) == 1)
      fail<InputError>("{}:{} is not supported. {}", layer, device, kNeedsDla);
  }
}

void take_batch(Options& /*o*/, Text text) {
  if (whole_number(text, 0) > 1) fail<InputError>("an ONNX model's batch is set with --shapes");
}

void take_sparsity(Options& o, Text text) {
  if (choice(text, {"disable", "enable", "force"}) == 0) return;
  o.notices.emplace_back(
      "--sparsity has no effect. Kernels are dense, and weights stay as they are");
}

void take_most_tactics(Options& o, Text text) {
  o.engine.knobs["max_tactics"] = std::to_string(std::max(whole_number(text, -1), 0));
}

void take_invariance(Options& o, Text /*text*/) {
  o.engine.knobs["winograd"] = "off";
  o.engine.knobs["libraries"] = "avoid";
}

void take_verbosity(Options& o, Text text) {
  constexpr std::array kLevels{"layer_names_only", "detailed", "none", "layer_names_only",
                               "detailed"};
  o.verbosity =
      kLevels[choice(text, {"layer_names_only", "detailed", "none", "default", "verbose"})];
}

void take_constraints(Options& o, Text text) {
  o.constraints = std::array{"none", "prefer", "obey"}[choice(text, {"none", "prefer", "obey"})];
}

FlagGroup model_flags() {
  return {
      "Model",
      false,
      {
          {"onnx=FILE", "The ONNX model to build",
           [](Options& o, Text v) { o.onnx = o.file(v, FileRole::input); }},
          {"loadEngine=FILE", "An engine file of Tinforge",
           [](Options& o, Text v) { o.load_engine = o.file(v, FileRole::input); }},
          {"saveEngine=FILE", "Save the engine that is built",
           [](Options& o, Text v) { o.save_engine = o.file(v, FileRole::output); }},
          {"skipInference,buildOnly", "Stop once the engine is built or loaded"},
          {"getPlanVersionOnly", "Print which release built the engine file, and stop"},
          {"asyncFileReader", "Engine files are mapped into memory", nullptr, hint},
          {"refit", "Allow refitting, as every engine does. With --loadEngine, refit from --onnx"},
          {"refitFromOnnx=FILE", "Run with the weights of this model, or of this safetensors file",
           [](Options& o, Text v) { o.refit_from = o.file(v, FileRole::input); }},
          {"allowWeightStreaming", "Allow --weightStreamingBudget, as every engine does"},
          {"profilingVerbosity=LEVEL",
           "Layer information: layer_names_only (default), detailed or none", take_verbosity},
          {"device=N",
           "The GPU; 0 is TINFORGE_DEVICE, or the CPU if there is none. Also cpu, cuda:N",
           take_device},
          {"staticPlugins,plugins=FILE",
           "A library of Tinforge plugins. libnvinfer_plugin gives a notice", take_plugin, repeats},
          {"dynamicPlugins=FILE", "As --staticPlugins", take_plugin, repeats},
          {"setPluginsToSerialize=FILE", "As --staticPlugins. Engines hold no library",
           take_plugin_to_save, repeats},
          {"ignoreParsedPluginLibs", "Models name no plugin libraries", nullptr, hint},
          {"enablePluginOverride", "A plugin always takes the place of an operator of its name",
           nullptr, hint},
          {"pluginInstanceNorm,pi", "InstanceNormalization is built in", nullptr, hint},
      }};
}

FlagGroup builder_flags() {
  return {
      "Build",
      true,
      {
          {"minShapes=SHAPES", "A profile's smallest shapes, such as x:1x3x8,y:scalar",
           take_bound<&ShapeRange::min>, repeats},
          {"optShapes=SHAPES", "The shapes that it is tuned for", take_bound<&ShapeRange::opt>,
           repeats},
          {"maxShapes=SHAPES", "Its largest shapes", take_bound<&ShapeRange::max>, repeats},
          {"profile=N", "The profile that the shape flags after it belong to", take_profile,
           repeats},
          {"inputIOFormats=FORMATS",
           "chw, hwc or dhwc, each after an optional type as in fp16:chw; one for each input, or "
           "one for all",
           [](Options& o, Text v) { o.input_formats = port_formats(v); }},
          {"outputIOFormats=FORMATS", "The same for the outputs",
           [](Options& o, Text v) { o.output_formats = port_formats(v); }},
          {"memPoolSize=POOLS",
           "workspace:SIZE limits a layer's scratch memory; a bare number is MiB", take_pools},
          {"workspace=MIB", "The same limit", take_workspace},
          {"builderOptimizationLevel=N", "0 times nothing, 5 tries the most tactics (3)",
           [](Options& o, Text v) { o.engine.optimization_level = whole_number(v, 0, 5); }},
          {"avgTiming=N", "Sets the knob timing_samples",
           [](Options& o, Text v) {
             o.engine.knobs["timing_samples"] = std::to_string(whole_number(v, 1));
           }},
          {"maxTactics=N", "Sets the knob max_tactics; -1 for no limit", take_most_tactics},
          {"timingCacheFile=FILE", "Tactic choices and kernels: read, and then written",
           [](Options& o, Text v) {
             o.engine.tactics.load_timing_cache = o.engine.tactics.save_timing_cache =
                 o.file(v, FileRole::update);
           }},
          {"noBuilderCache", "Neither read nor write Tinforge's cache"},
          {"noCompilationCache", "The same"},
          {"errorOnTimingCacheMiss", "Fail if --timingCacheFile lacks a layer that has to be timed",
           [](Options& o, Text) { o.engine.tactics.fails_on_timing_cache_miss = true; }},
          {"stripWeights,weightless", "Save the engine without its weights of 1 KiB or more"},
          {"stripAllWeights", "The same"},
          {"monitorMemory", "Print the memory that the build and the engine take"},
          {"distributiveIndependence",
           "Give equal rows equal results: sets -winograd=off -libraries=avoid", take_invariance},
          {"sparsity=MODE", "disable; enable and force give a notice, as kernels are dense",
           take_sparsity},
          {"tilingOptimizationLevel=N", "Tiles are chosen with the tactics",
           [](Options&, Text v) { whole_number(v, 0, 3); }, hint},
          {"l2LimitForTiling=BYTES", "Tiles are chosen with the tactics", nullptr, hint},
          {"maxAuxStreams=N", "A context uses one stream",
           [](Options&, Text v) { whole_number(v, -1); }, hint},
          {"decomposableAttentions=NAMES", "Any attention that has no fused kernel runs unfused",
           nullptr, hint},
          {"versionCompatible,vc", kIsPortable, nullptr, hint},
          {"hardwareCompatibilityLevel=LEVEL", kIsPortable,
           [](Options&, Text v) { choice(v, {"none", "ampere+", "sameComputeCapability"}); }, hint},
          {"directIO", "Layers read and write the caller's buffers", nullptr, hint},
          {"tacticSources=SOURCES", "The knob 'libraries' chooses among sources of tactics",
           nullptr, hint},
          {"preview=FEATURES", "There are no preview features", nullptr, hint},
          {"explicitBatch", "The batch is always a part of the shapes", nullptr, hint},
          {"batch=N", "The batch is a part of the shapes; above 1 it is refused", take_batch, hint},
          {"maxBatch=N", "The batch is a part of the shapes; above 1 it is refused", take_batch,
           hint},
          {"minTiming=N", "See --avgTiming", nullptr, hint},
      }};
}

FlagGroup precision_flags() {
  return {
      "Precision",
      true,
      {
          {"noTF32", "Keep float32 matmuls exact; a GPU uses TF32 otherwise"},
          {"fp16", "Permit float16"},
          {"bf16", "Permit bfloat16, unless float16 is permitted too"},
          {"int8", "Permit int8"},
          {"fp8", "Permit float8"},
          {"int4", "4-bit weights come from the model's own DequantizeLinear nodes", nullptr, hint},
          {"best", "--fp16 and --int8"},
          {"stronglyTyped", "Keep the model's types, whatever other flags permit"},
          {"calib=FILE",
           "The calibration cache to read; without one, ranges come from generated inputs",
           [](Options& o, Text v) { o.calibration_cache = o.file(v, FileRole::input); }},
          {"calibProfile=N", kCalibrationShapes, nullptr, hint},
          {"minShapesCalib=SHAPES", kCalibrationShapes, nullptr, hint},
          {"optShapesCalib=SHAPES", kCalibrationShapes, nullptr, hint},
          {"maxShapesCalib=SHAPES", kCalibrationShapes, nullptr, hint},
          {"precisionConstraints=MODE",
           "none (default), prefer or obey: how the next two flags count", take_constraints},
          {"layerPrecisions=LAYERS", "node:fp32,other*:fp16 and so on", take_layer_types},
          {"layerOutputTypes=LAYERS", "The same: a layer gets the widest type that is named",
           take_layer_types},
      }};
}

FlagGroup nvidia_flags() {
  return {"NVIDIA-only",
          false,
          {
              {"useDLACore=N", "-1 is no core; any other is refused", take_dla_core},
              {"allowGPUFallback", kForDla, nullptr, hint},
              {"buildDLAStandalone", kNeedsDla, nullptr, refused},
              {"layerDeviceTypes=LAYERS", "Layers may name the GPU; the DLA is refused",
               take_layer_devices},
              {"adjustForDLA", kForDla, nullptr, hint},
              {"reportCapabilityDLA", kForDla, nullptr, hint},
              {"uint8AsymmetricQuantizationDLA", kForDla, nullptr, hint},
              {"safe", kNeedsSafety, nullptr, refused},
              {"restricted", kForSafety, nullptr, hint},
              {"consistency", kForSafety, nullptr, hint},
              {"dumpKernelText", kForSafety, nullptr, hint},
              {"safetyPlugins=FILE", kForSafety, nullptr, hint},
              {"remoteAutoTuningConfig=URL", kForSafety, nullptr, hint},
              {"cpuOnly", "It makes a safety build. To run on the CPU, give --device=cpu", nullptr,
               refused},
              {"useRuntime=KIND", "There is one runtime",
               [](Options&, Text v) { choice(v, {"full", "lean", "dispatch"}); }, hint},
              {"runtimePlatform=SameAsBuild", "WindowsAMD64 is refused",
               [](Options&, Text v) { choice(v, {"SameAsBuild"}); }},
              {"leanDLLPath=FILE", kForLean, nullptr, hint},
              {"excludeLeanRuntime", kForLean, nullptr, hint},
              {"tempdir=FOLDER", kForLean, nullptr, hint},
              {"tempfileControls=RULES", kForLean, nullptr, hint},
          }};
}

}  // namespace

std::vector<FlagGroup> build_flags() {
  return {model_flags(), builder_flags(), precision_flags(), nvidia_flags()};
}

}  // namespace tinforge::trtexec
