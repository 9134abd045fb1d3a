#include "cli/verbs/run.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/common/control_flags.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "engine/open.hpp"
#include "engine/options.hpp"
#include "tools/locate/locate.hpp"
#include "tools/report/page.hpp"
#include "tools/session/data_files.hpp"

namespace tinforge {
namespace {

constexpr double kFloat32ErrorLimit = 1e-4;
// Follows the name of a saved runner whose outputs were all of the model's tensors.
constexpr std::string_view kAllTensors = " (all tensors)";

void refuse_unused(const RunFlags& flags, const SessionOptions& session) {
  const RunnerOptions& runners = flags.runners;
  const auto need = [&](bool is_given, bool is_met, std::string_view what) {
    if (is_given && !is_met) flags.dialect().defaults.meet_useless_flag(what);
  };
  const bool has_engine = runners.has(RunnerKind::engine);
  const bool has_reference = runners.has(RunnerKind::reference);
  const bool has_onnx_runtime = runners.has(RunnerKind::onnx_runtime);
  need(flags.comparing.are_given(), runners.kinds.size() > 1 || !flags.result_files.empty(),
       "--atol, --rtol and other rules need two runners to compare, such as --trt --reference");
  need(!session.engine.device.empty() && session.engine.device != "reference", has_engine,
       fmt::format("--device {} needs --trt", session.engine.device));
  need(!flags.engine_path.empty() || !runners.network_scripts.empty(), has_engine,
       "--save-engine and --trt-network-postprocess-script need --trt");
  need(flags.strips_engine, !flags.engine_path.empty(), "--strip-plan needs --save-engine");
  need(!runners.engine_outputs.is_default() || runners.profile, has_engine || has_reference,
       "--trt-outputs and --optimization-profile need --trt");
  need(!runners.model.outputs.is_default(),
       has_onnx_runtime || has_reference || !flags.onnx_path.empty(),
       "--onnx-outputs needs --onnxrt; the engine takes --trt-outputs");
  const std::string building = flag_that_needs_an_engine(session);
  need(!building.empty(), has_engine || has_reference, building + " needs --trt");
  need(!flags.onnx_saving.is_default(), !flags.onnx_path.empty(),
       "--save-external-data and its like need --save-onnx");
  const TensorFlowOptions& tensorflow = runners.model.tensorflow;
  need(!tensorflow.timeline_path.empty() || tensorflow.gpu_memory_fraction ||
           tensorflow.allows_growth || tensorflow.uses_xla,
       runners.has(RunnerKind::tensorflow),
       "--save-timeline, --gpu-memory-fraction, --allow-growth and --xla need --tf");
  need(!runners.providers.empty(), has_onnx_runtime, "--providers needs --onnxrt");
  need(!flags.inputs_path.empty() || !flags.onnx_path.empty() || !flags.outputs_path.empty(),
       !runners.kinds.empty(), "saving needs a runner, such as --trt");
  BuildSettings built = overridden({}, session.engine);
  built.profiles.clear();
  if (!has_engine && built != BuildSettings())
    log(LogLevel::warning, "flags for building have no effect without --trt");
}

void settle_runners(RunFlags& flags) {
  std::vector<RunnerKind>& kinds = flags.runners.kinds;
  const bool has_model = !flags.session.path.empty();
  const bool runs_by_default = !flags.dialect().defaults.runners.empty();
  if (!has_model && (!kinds.empty() || (runs_by_default && flags.result_files.empty()))) {
    fail<UsageError>("MODEL is required, unless --load-outputs gives all results");
  }
  if (kinds.empty() && has_model) kinds = flags.dialect().defaults.runners;
  if (kinds.empty() && flags.result_files.empty()) {
    log(LogLevel::warning, "no runner was chosen, such as --trt or --onnxrt, so nothing is run");
  }
}

std::vector<RunnerResults> labelled(std::vector<RunnerResults> all, const RunFlags& flags) {
  const bool has_all_tensors = flags.runners.model.outputs.all || flags.runners.engine_outputs.all;
  if (!has_all_tensors || !flags.dialect().defaults.labels_all_tensors) return all;
  for (RunnerResults& results : all) results.runner += kAllTensors;
  return all;
}

std::vector<RunnerResults> run_all(const RunFlags& flags, Runners& runners) {
  if (!flags.onnx_path.empty()) {
    save_model(runners.onnx_model(flags.runners.model.outputs), flags.onnx_path, flags.onnx_saving);
  }
  const std::vector<Iteration> inputs = runners.ordered_inputs();
  if (!flags.inputs_path.empty()) save_data(flags.inputs_path, {false, {{"", inputs}}});
  if (!flags.engine_path.empty() && flags.runners.has(RunnerKind::engine)) {
    Engine(runners.engine()).save(flags.engine_path, {.strips_weights = flags.strips_engine});
  }
  std::vector<RunnerResults> all;
  std::map<RunnerKind, int> uses;
  const std::time_t now = std::time(nullptr);
  for (const RunnerKind kind : flags.runners.kinds) {
    RunnerResults& results = all.emplace_back(runners.run(kind));
    flags.dialect().reporter->runner_finished(results, uses[kind]++, now, inputs);
  }
  if (!flags.outputs_path.empty()) save_outputs(flags.outputs_path, labelled(all, flags));
  return all;
}

void add_layer_errors(ReportPage& page, const RunFlags& flags, const Runners& runners) {
  const RunnerOptions& options = flags.runners;
  const bool has_onnx_runtime = options.has(RunnerKind::onnx_runtime);
  if (!has_onnx_runtime && !options.has(RunnerKind::reference)) return;
  try {
    Case subject{runners.engine(), model_of(*runners.engine()), runners.inputs()[0]};
    subject.threads = flags.session.engine.threads;
    subject.reference = reference_values(
        subject, has_onnx_runtime ? std::optional(options.providers) : std::nullopt);
    Diagnosis diagnosis = diagnose(subject);
    page.add_errors(std::move(diagnosis.layers),
                    diagnosis.culprit ? std::optional(diagnosis.culprit->layer) : std::nullopt);
  } catch (const Error& error) {
    log(LogLevel::warning, "the report has no error by layer: {}", error.what());
  }
}

void save_report(const RunFlags& flags, const RunOutcome& outcome, const Runners* runners) {
  ReportPage page("tinforge run " + flags.session.path);
  const bool has_checked = !outcome.report.comparisons.empty() || outcome.options.validates;
  page.add_fact("Result", !has_checked              ? "nothing was compared"
                          : outcome.report.passed() ? "PASSED"
                                                    : "FAILED");
  if (runners != nullptr && flags.runners.has(RunnerKind::engine) && !runners->inputs().empty()) {
    page.add_engine(*runners->engine());
    page.measure_timing(runners->engine(), runners->inputs()[0], flags.runners.profile);
    add_layer_errors(page, flags, *runners);
  }
  for (const Comparison& comparison : outcome.report.comparisons) {
    const RunnerResults& a = outcome.results[comparison.first];
    const RunnerResults& b = outcome.results[comparison.first + 1];
    for (std::size_t i = 0; i < comparison.verdicts.size(); ++i) {
      page.add_verdicts(fmt::format("{} vs. {}{}", a.runner, b.runner,
                                    a.iterations.size() > 1 ? fmt::format(" #{}", i) : ""),
                        comparison.verdicts[i], a.iterations[i].outputs, b.iterations[i].outputs);
    }
  }
  page.save(flags.report_path);
}

int write_script(const RunFlags& flags, const SessionOptions& session) {
  const std::string script = script_for(flags, session);
  if (flags.script_path == "-") return std::fputs(script.c_str(), stdout) < 0 ? 1 : 0;
  write_file(flags.script_path, script);
  std::error_code ignored;
  if (std::filesystem::is_regular_file(flags.script_path, ignored)) {
    std::filesystem::permissions(flags.script_path, std::filesystem::perms::owner_exec,
                                 std::filesystem::perm_options::add, ignored);
  }
  return 0;
}

int run(RunFlags& flags) {
  settle_runners(flags);
  SessionOptions session = flags.options();
  refuse_unused(flags, session);
  std::vector<RunnerResults> loaded;
  for (const std::string& path : flags.result_files) {
    // A script may be written before the results that it will read.
    if (!flags.script_path.empty() && !std::filesystem::exists(path)) continue;
    std::ranges::move(load_results(path), std::back_inserter(loaded));
  }
  follow_saved_results(loaded, session);
  flags.allows_other_outputs =
      flags.runners.chooses_outputs() || std::ranges::any_of(loaded, [](const auto& one) {
        return one.runner.ends_with(kAllTensors);
      });
  if (!flags.script_path.empty()) return write_script(flags, session);
  std::optional<Runners> runners;
  RunOutcome outcome;
  if (!flags.runners.kinds.empty()) {
    runners.emplace(session, flags.runners);
    outcome.results = run_all(flags, *runners);
  }
  outcome.results.insert(outcome.results.end(), loaded.begin(), loaded.end());
  if (outcome.results.size() == 1 && !loaded.empty())
    log(LogLevel::warning, "there is only one result, so nothing is compared");
  const EngineCore* engine = runners ? runners->engine().get() : nullptr;
  outcome.options =
      flags.comparing.options(engine != nullptr ? error_limit(*engine) : kFloat32ErrorLimit);
  outcome.options.allows_other_outputs |= flags.allows_other_outputs;
  outcome.report = check_results(outcome.results, outcome.options);
  if (flags.prints_json) {
    print_json(outcome, engine);
  } else {
    flags.dialect().reporter->run_finished(outcome);
  }
  const bool has_mismatch = std::ranges::any_of(outcome.report.comparisons, [](const auto& one) {
    return one.passed_iterations() != std::ssize(one.verdicts);
  });
  if (has_mismatch && runners) runners->mention_random_numbers();
  if (!flags.report_path.empty()) save_report(flags, outcome, runners ? &*runners : nullptr);
  return outcome.report.passed() ? 0 : 1;
}

void add_runner_flags(Command command, RunnerOptions& runners) {
  const auto add = [&](const std::string& names, RunnerKind kind, const std::string& help) {
    command.flag(names, [&runners, kind] { runners.kinds.push_back(kind); }, help);
  };
  add("--trt", RunnerKind::engine, "The engine (the default)");
  add("--reference", RunnerKind::reference, "The plain reference back end");
  add("--onnxrt", RunnerKind::onnx_runtime, "ONNX Runtime, in Python");
  add("--tf", RunnerKind::tensorflow, "TensorFlow, in Python");
  command.list("--providers", "NAME", "For ONNX Runtime [cpu]",
               [&](const Words& names) { runners.providers = names; });
  command.option("--warm-up", "N", "Runs before those that count [0]",
                 [&](const std::string& text) { runners.warm_up = parse_integer(text, 0); });
  command.option("--optimization-profile", "N", "The engine's profile [the one that fits best]",
                 [&](const std::string& text) { runners.profile = parse_integer(text, 0); });
}

void add_model_flags(Command command, RunnerOptions& runners) {
  add_loading_flags(command, runners.model);
  add_shape_inference_flags(command, runners.model);
  add_output_flags(command, "onnx-", runners.model.outputs);
  add_output_flags(command, "trt-", runners.engine_outputs);
  add_network_scripts_flag(command, runners.network_scripts);
  add_tensorflow_runner_flags(command, runners.model.tensorflow);
}

void add_file_flags(Command command, RunFlags& flags) {
  command.list("--load-outputs", "FILE", "Saved results, as further runners",
               [&](const Words& paths) {
                 flags.result_files.insert(flags.result_files.end(), paths.begin(), paths.end());
               });
  command.output("--save-inputs", "FILE", ".npz, .npy, .safetensors or Polygraphy's JSON",
                 flags.inputs_path);
  command.output("--save-outputs", "FILE", "The same formats; JSON holds all runners",
                 flags.outputs_path);
  command.output("--save-engine", "FILE", "The engine", flags.engine_path);
  command.flag("--strip-plan", flags.strips_engine, "Leave the weights out of it");
  command.output("--save-onnx", "FILE", "The model as ONNX Runtime gets it", flags.onnx_path);
  add_saving_flags(command, flags.onnx_saving);
  command.output("--report", "FILE.html", "A page with errors, times and fusions by layer",
                 flags.report_path);
  command.output("--gen-script", "FILE", "Only write a Python script that does all this",
                 flags.script_path);
}

}  // namespace

void add_run(Command root) {
  const auto flags = std::make_shared<RunFlags>();
  Command command = root.verb("run", "Run a model or an engine; with several runners, compare them",
                              [flags] { return run(*flags); });
  command.optional_positional(
      "MODEL", flags->session.path,
      "An ONNX model, an engine file, a TensorFlow model or a network script");
  add_runner_flags(command.group("RUNNERS (each is compared with the next)"), flags->runners);
  flags->comparing.add_to(command.group("COMPARING"));
  add_file_flags(command.group("FILES"), *flags);
  add_model_flags(command.group("MODEL"), flags->runners);
  add_iterations_flag(command, flags->session);
  flags->add_all_but_model(command);
}

}  // namespace tinforge
