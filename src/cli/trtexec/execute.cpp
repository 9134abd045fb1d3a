#include "cli/trtexec/execute.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "cli/trtexec/console.hpp"
#include "cli/trtexec/model.hpp"
#include "cli/trtexec/report.hpp"
#include "engine/open.hpp"
#include "frontend/refit.hpp"
#include "jit/context_core.hpp"
#include "jit/made_up.hpp"
#include "tools/session/runners.hpp"

namespace tinforge::trtexec {
namespace {

using EnginePointer = std::shared_ptr<EngineCore>;

constexpr int kTimedLoads = 20;

EngineFile read_engine(const Tensor& bytes, const std::string& path) {
  return read_engine_file(bytes, fmt::format("cannot load engine '{}'", path));
}

// The file has the build's options; these are the ones that it does not hold.
EnginePointer reopen(const Options& options, const EngineFile& file,
                     const std::string& weights = "") {
  const EngineOptions& given = options.engine;
  EngineOptions how{.device = given.device,
                    .threads = given.threads,
                    .cache = given.cache,
                    .plugins = given.plugins,
                    .weight_streaming_budget = given.weight_streaming_budget};
  if (!weights.empty()) how.weights = {weights};
  return open_core(file, how);
}

EnginePointer refit(const Options& options, const EngineFile& file) {
  const Stopwatch clock;
  EnginePointer engine = reopen(options, file, options.refit_from);
  info("Engine refitted in {:g} ms.", 1e3 * clock.seconds());
  return engine;
}

EnginePointer load(const Options& options) {
  const Stopwatch clock;
  const Tensor bytes = map_file(options.load_engine);
  const EngineFile file = read_engine(bytes, options.load_engine);
  info("Loaded engine with size: {:g} MiB", mebibytes(bytes.bytes()));
  EnginePointer engine = options.refit_from.empty() ? reopen(options, file) : refit(options, file);
  info("Engine deserialized in {:g} sec.", clock.seconds());
  return engine;
}

EnginePointer build(const Options& options) {
  const Stopwatch clock;
  EnginePointer engine = build_engine(options);
  info("Engine built in {:g} sec.", clock.seconds());
  const EngineFile file = file_of(*engine);
  const Source kept = options.strips_weights() ? stripped(file.source) : file.source;
  std::size_t bytes = kept.model.structure.size() + serialize_choices(file.target.choices).size() +
                      (options.strips_weights() ? 0 : engine->compiled().size());
  for (const OnnxModel::Weight& weight : kept.model.weights) bytes += weight.bytes.bytes();
  info("Created engine with size: {:g} MiB", mebibytes(bytes));
  if (!options.save_engine.empty())
    Engine(engine).save(options.save_engine, {.strips_weights = options.strips_weights()});
  if (options.refit_from.empty()) return engine;
  engine.reset();
  return refit(options, file);
}

void time_loads(const Options& options, const EnginePointer& engine) {
  const std::string bytes = Engine(engine).to_bytes();
  const auto time_load = [&] {
    const Stopwatch clock;
    reopen(options, read_engine(byte_tensor(bytes, {}), options.load_engine));
    return 1e3 * clock.seconds();
  };
  info("First deserialization time = {:g} milliseconds", time_load());
  double total = 0;
  for (int i = 0; i < kTimedLoads; ++i) total += time_load();
  info("Average of later {} deserializations is {:g} milliseconds", kTimedLoads,
       total / kTimedLoads);
}

Losses check_accuracy(const Options& options, ContextCore& context,
                      const std::vector<TestCase>& cases) {
  constexpr std::array kLabels{"L0", "L1", "L2", "LInf", "Cosine"};
  const AccuracyRule& rule = options.accuracy;
  Losses worst;
  auto pair = options.pairs.begin();
  for (const TestCase& test : cases) {
    if (cases.size() > 1) info("Reference pair {}:", (pair++)->first);
    const Losses losses = losses_of(context.run(test.inputs), test.references, rule);
    for (const auto& [name, loss] : losses) {
      info("Accuracy loss for tensor {} ({}): {:f}{}", name,
           kLabels.at(static_cast<int>(rule.kind)), loss,
           rule.passes(loss) ? "" : fmt::format(" [FAIL: >= threshold {:g}]", rule.threshold));
    }
    keep_worst(worst, losses);
  }
  return worst;
}

void print_bindings(std::string_view role, const Ports& ports, const TensorMap& tensors) {
  for (const OnnxSignature::Port& port : ports) {
    const Tensor& tensor = tensors.at(port.name);
    info("{} binding for {} with dimensions {} is created.", role, port.name,
         fmt::join(tensor.shape(), "x"));
  }
}

void infer(const Options& options, const EnginePointer& engine) {
  const std::vector<TestCase> cases = load_cases(options, engine);
  const TensorMap& inputs = cases[0].inputs;
  if (options.has("dumpOutput") || options.has("dumpRawBindingsToFile") ||
      !options.export_output.empty() || !options.debug_files.empty() ||
      !options.debug_formats.empty()) {
    require_calibrated_for(*engine, &inputs);
  }
  ContextCore context(engine, options.bench.profile);
  TensorMap outputs;
  explain_generated(
      {.input_files = data_files(options)}, engine->declared().inputs,
      [&] { outputs = context.run(inputs); }, "--shapes", "--loadInputs");
  report_layers(options, context.executor_for(inputs).plan());
  print_bindings("Input", engine->declared().inputs, inputs);
  print_bindings("Output", engine->declared().outputs, outputs);

  BenchOptions how = options.bench;
  how.measures_limits = options.has("dumpProfile");
  how.profiles_layers =
      how.measures_limits || options.has("exportProfile") || options.has("exportTrace");
  info("Starting inference");
  const BenchResult result = bench(engine, inputs, how);
  print_timings(options, result, engine->backend().info());
  if (options.has("dumpProfile")) print_profile(result);
  export_timings(options, result);
  report_tensors(options, *engine, inputs, outputs);
  save_debug_tensors(options, engine, inputs);

  const Losses losses =
      options.checks_accuracy() ? check_accuracy(options, context, cases) : Losses();
  const bool is_accurate = std::ranges::all_of(
      losses, [&](const auto& entry) { return options.accuracy.passes(entry.second); });
  if (!options.result_file.empty()) export_result(options.result_file, result, losses, is_accurate);
  if (is_accurate) return;
  mention_random_numbers(engine->source());
  fail("Accuracy check failed: a loss is NaN, or not below the threshold");
}

void report_layers_unrun(const Options& options, const EnginePointer& engine) {
  if (!options.has("dumpLayerInfo") && !options.has("exportLayerInfo")) return;
  const TensorMap inputs = load_cases(options, engine)[0].inputs;
  report_layers(options, ContextCore(engine, options.bench.profile).executor_for(inputs).plan());
}

// It cannot run, so this is all that can be done with it.
bool lists_stripped_engine(const Options& options) {
  const bool wants_results = std::ranges::any_of(options.given, [](const std::string& flag) {
    return flag.starts_with("export") || flag.starts_with("save") || flag == "loadRefOutputs" ||
           flag == "dumpOutput" || flag == "dumpRawBindingsToFile";
  });
  if (!options.has("dumpRefit") || options.load_engine.empty() || !options.refit_from.empty() ||
      wants_results)
    return false;
  const Source source = read_engine(map_file(options.load_engine), options.load_engine).source;
  if (std::ranges::none_of(weights_of(source), &NamedWeight::is_missing)) return false;
  print_weights(source);
  warn("The engine has no weights, so it is not run; give them with --refitFromOnnx");
  return true;
}

}  // namespace

void execute(const Options& options) {
  if (options.has("getPlanVersionOnly")) {
    const std::string build =
        read_engine(map_file(options.load_engine), options.load_engine).target.build;
    info("Plan was created with Tinforge version {}", build.substr(0, build.find(' ')));
    return;
  }
  if (lists_stripped_engine(options)) return;
  const EnginePointer engine = options.load_engine.empty() ? build(options) : load(options);
  print_engine(options, *engine);
  if (options.has("timeDeserialize")) time_loads(options, engine);
  if (!options.has("skipInference") && !options.has("timeDeserialize"))
    return infer(options, engine);
  report_layers_unrun(options, engine);
  info("Skipped inference phase.");
}

}  // namespace tinforge::trtexec
