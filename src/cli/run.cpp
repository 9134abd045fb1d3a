#include "toolkit/run.hpp"

#include <fmt/ranges.h>

#include "base/convert.hpp"
#include "cli/model_flags.hpp"
#include "cli/terminal.hpp"
#include "cli/verbs.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostValuesShown = 16;
constexpr double kDefaultTolerance = 1e-5;

struct RunFlags : ModelFlags {
  bool names_engine = false;
  bool names_reference = false;
  std::optional<double> atol;
  std::optional<double> rtol;
  std::string outputs_path;
};

std::string describe_values(const Tensor& tensor) {
  const std::optional<Statistics> statistics = statistics_of(tensor);
  if (!statistics) return "";
  if (tensor.size() > kMostValuesShown) {
    return fmt::format("min {:.6g}, max {:.6g}, mean {:.6g}", statistics->min, statistics->max,
                       statistics->mean);
  }
  if (is_float(tensor.type()))
    return fmt::format("{:.6g}", fmt::join(to_vector<double>(tensor), " "));
  return tensor.type() == DataType::uint64
             ? fmt::to_string(fmt::join(to_vector<std::uint64_t>(tensor), " "))
             : fmt::to_string(fmt::join(to_vector<std::int64_t>(tensor), " "));
}

void print_report(const RunReport& report, const Ports& outputs) {
  const bool has_several = report.results[0].iterations.size() > 1;
  const auto label = [&](const std::string& output, std::size_t iteration) {
    return has_several ? fmt::format("{} #{}", output, iteration) : output;
  };
  Table rows;
  for (const RunnerResults& runner : report.results) {
    for (std::size_t i = 0; i < runner.iterations.size(); ++i) {
      for (const OnnxSignature::Port& port : outputs) {
        const Tensor& tensor = runner.iterations[i].outputs.at(port.name);
        rows.push_back({runner.runner == "trt" ? "engine" : runner.runner, label(port.name, i),
                        fmt::format("{}{}", tensor.type(), to_string(tensor.shape())),
                        describe_values(tensor)});
      }
    }
  }
  print_table(rows);
  rows.clear();
  for (const auto& [iteration, output, verdict] : report.verdicts) {
    rows.push_back(
        {verdict.passed ? "PASSED" : "FAILED", label(output, iteration), verdict.detail});
  }
  print_table(rows);
}

Json describe_output(const Tensor& tensor) {
  Json description = {{"type", name_of(tensor.type())}, {"shape", tensor.shape()}};
  if (const auto found = statistics_of(tensor)) {
    description.update({{"min", found->min}, {"max", found->max}, {"mean", found->mean}});
  }
  return description;
}

void print_json(const RunReport& report, const Engine& engine) {
  Json runners = Json::array();
  for (const RunnerResults& runner : report.results) {
    Json iterations = Json::array();
    for (const Iteration& iteration : runner.iterations) {
      Json outputs = Json::object();
      for (const auto& [name, tensor] : iteration.outputs) outputs[name] = describe_output(tensor);
      iterations.push_back({{"outputs", outputs}, {"seconds", iteration.seconds}});
    }
    runners.push_back({{"name", runner.runner}, {"iterations", iterations}});
  }
  Json comparisons = Json::array();
  for (const auto& [iteration, output, verdict] : report.verdicts) {
    comparisons.push_back({{"iteration", iteration},
                           {"output", output},
                           {"passed", verdict.passed},
                           {"detail", verdict.detail},
                           {"max_absolute_error", verdict.max_absolute_error},
                           {"relative_l2_error", verdict.relative_l2_error}});
  }
  fmt::println("{}", to_text({{"device", engine.info().device},
                              {"cache", format_as(engine.cache_report().status)},
                              {"runners", runners},
                              {"comparisons", comparisons},
                              {"passed", report.passed()}}));
}

int run(RunFlags& flags) {
  RunOptions options{flags.names_engine || !flags.names_reference, flags.names_reference};
  if (flags.atol || flags.rtol) {
    if (!options.uses_engine || !options.uses_reference) {
      fail<UsageError>("--atol and --rtol need two runners to compare: --trt --reference");
    }
    options.elementwise = {flags.atol.value_or(kDefaultTolerance),
                           flags.rtol.value_or(kDefaultTolerance)};
  }
  if (!options.uses_engine) {
    std::string& device = flags.session.engine.device;
    if (!device.empty() && device != "reference") {
      fail<UsageError>("--device {} needs --trt beside --reference", device);
    }
    device = "reference";
  }
  if (!flags.outputs_path.empty()) require_writable(flags.outputs_path);
  const Session session = flags.open();
  refuse_overwriting(flags.outputs_path, session.source_paths());
  const RunReport report = run_and_compare(session, options);
  if (!flags.outputs_path.empty()) save_outputs(flags.outputs_path, report.results);
  if (flags.prints_json) {
    print_json(report, Engine(session.engine()));
  } else {
    print_report(report, session.engine()->declared().outputs);
  }
  return report.passed() ? 0 : 1;
}

}  // namespace

void add_run(Command root) {
  const auto flags = std::make_shared<RunFlags>();
  Command command = root.verb("run", "Run a model or an engine; with two runners, compare them",
                              [flags] { return run(*flags); });
  command.flag("--trt", flags->names_engine, "Run the engine (the default)");
  command.flag("--reference", flags->names_reference, "Run the plain reference back end");
  command.option("--atol", "X", "Compare element by element: one fails if it exceeds both limits",
                 [flags](const std::string& text) { flags->atol = parse_amount(text); });
  command.option("--rtol", "X", "The relative limit; either is 1e-5 if only the other is given",
                 [flags](const std::string& text) { flags->rtol = parse_amount(text); });
  command.option("--save-outputs", "FILE", ".npz, .npy, .safetensors or Polygraphy's JSON",
                 flags->outputs_path);
  flags->add_to(command);
}

}  // namespace tinforge
