#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/error.hpp"
#include "cli/trtexec/console.hpp"
#include "cli/trtexec/execute.hpp"
#include "cli/trtexec/model.hpp"

namespace tinforge::trtexec {
namespace {

void list(const SweepOptions& sweep) {
  std::uint64_t number = 0;
  list_routes(sweep, [&](const Route& route) {
    info("[{}]:{}", number++, to_string(route));
    return std::ferror(stdout) == 0;
  });
}

TuneSubject subject_of(const Options& options) {
  TuneSubject subject{options.onnx, data_files(options), options.engine};
  subject.open = [&options](const Knobs& knobs, const TacticOptions& tactics) {
    Options own = options;
    own.engine.knobs = knobs;
    own.engine.tactics = tactics;
    const std::shared_ptr<EngineCore> engine = build_engine(own);
    return Contender{engine, load_cases(own, engine)};
  };
  subject.bench = options.bench;
  if (options.checks_accuracy()) subject.accuracy = options.accuracy;
  subject.strips_weights = options.strips_weights();
  return subject;
}

std::map<std::string, std::string> files_of(const Options& options) {
  const auto absolute = [](const std::string& path) {
    return path.empty() ? path : std::filesystem::absolute(path).string();
  };
  std::map<std::string, std::string> files{{"onnx", absolute(options.onnx)},
                                           {"save_engine", absolute(options.save_engine)},
                                           {"inputs", ""},
                                           {"ref_outputs", ""}};
  const auto add = [&](std::string& list, const Files& more) {
    for (const auto& [name, path] : more) {
      list += fmt::format("{}{}:{}", list.empty() ? "" : ",", name, absolute(path));
    }
  };
  for (const auto& [number, pair] : options.pairs) {
    add(files["inputs"], pair.inputs);
    add(files["ref_outputs"], pair.outputs);
  }
  return files;
}

void print_task(std::string_view event, int number, const std::string& route) {
  print_marker(fmt::format("TASK_{} [iter={}] BuildRoute = '{}'", event, number, route));
}

void print_trial(const TrialRecord& trial) {
  if (trial.same_as)
    info("The engine is that of iteration {}, and is not run again", *trial.same_as);
  if (trial.milliseconds) info("Median compute time: {:g} ms", *trial.milliseconds);
  if (!trial.has_succeeded()) warn("Iteration {} failed: {}", trial.number, trial.error);
  print_task(trial.has_succeeded() ? "END" : "ABORT", trial.number, trial.route);
}

void print_result(const SweepResult& result) {
  if (result.resumed > 0) info("{} iterations were taken from the tuning cache", result.resumed);
  if (!result.is_complete) warn("Tuning timeout reached; --continue goes on with the other routes");
  if (result.is_default) {
    info("The default route is kept: no other is faster beyond the noise");
  } else if (result.ratio_to_default) {
    info("Timed in turns, the winner takes {:.1f}% of the default's time",
         100 * *result.ratio_to_default);
  }
  if (result.best)
    info("Best iteration: {} (gpu_time_ms={:g})", result.best->route, *result.best->milliseconds);
  info("Tuning summary: {} / {} iterations succeeded.",
       std::ranges::count_if(result.trials, &TrialRecord::has_succeeded), result.trials.size());
}

bool wants_reports(const Options& options) {
  return std::ranges::any_of(options.given, [](const std::string& flag) {
    return flag.starts_with("dump") || flag.starts_with("export") ||
           flag.ends_with("DebugTensors") || flag == "tuningResultFile" || flag == "timeRefit" ||
           flag == "refitFromOnnx" || flag == "monitorMemory";
  });
}

}  // namespace

void tune(Options options) {
  SweepOptions& how = options.sweep;
  if (how.expression.empty()) how.expression = read_route_file(options.route_file);
  if (options.has("dryRun")) return list(how);
  how.engine_path = options.save_engine;
  how.arguments = options.arguments;
  how.files = files_of(options);
  how.on_start = [](int number, const std::string& route, double) {
    print_task("BEGIN", number, route);
  };
  how.on_finish = print_trial;
  const SweepResult result = sweep(subject_of(options), how);
  print_result(result);
  if (!result.best) fail("No iteration succeeded");
  if (!wants_reports(options)) return;
  for (const auto& [knob, value] : parse_route(result.best->route))
    options.engine.knobs[knob] = value;
  options.load_engine = options.strips_weights() ? "" : options.save_engine;
  options.save_engine.clear();
  execute(options);
}

}  // namespace tinforge::trtexec
