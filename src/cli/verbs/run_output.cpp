#include <fmt/ranges.h>

#include <algorithm>

#include "base/convert.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/run.hpp"
#include "formats/json.hpp"
#include "tools/compare/compare.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostValuesShown = 16;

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

Json describe_output(const Tensor& tensor) {
  Json description = {{"type", name_of(tensor.type())}, {"shape", tensor.shape()}};
  if (const auto found = statistics_of(tensor)) {
    description.update({{"min", found->min}, {"max", found->max}, {"mean", found->mean}});
  }
  return description;
}

Json describe_runner(const RunnerResults& runner) {
  Json iterations = Json::array();
  for (const Iteration& iteration : runner.iterations) {
    Json outputs = Json::object();
    for (const auto& [name, tensor] : iteration.outputs) outputs[name] = describe_output(tensor);
    iterations.push_back({{"outputs", outputs}, {"seconds", iteration.seconds}});
  }
  return {{"name", runner.runner}, {"iterations", iterations}};
}

}  // namespace

void print_tables(const RunOutcome& outcome) {
  const auto label = [&](std::size_t runner, const std::string& output, std::size_t iteration) {
    return outcome.results[runner].iterations.size() > 1 ? fmt::format("{} #{}", output, iteration)
                                                         : output;
  };
  const auto runner_name = [&](std::size_t runner) -> std::string {
    return outcome.results[runner].runner == "trt" ? "engine" : outcome.results[runner].runner;
  };
  Table rows;
  for (std::size_t runner = 0; runner < outcome.results.size(); ++runner) {
    for (std::size_t i = 0; const Iteration& iteration : outcome.results[runner].iterations) {
      for (const std::string& name : names_in_order(iteration.outputs, iteration.order)) {
        const Tensor& tensor = iteration.outputs.at(name);
        rows.push_back({runner_name(runner), label(runner, name, i),
                        fmt::format("{}{}", tensor.type(), to_string(tensor.shape())),
                        describe_values(tensor)});
      }
      ++i;
    }
  }
  print_table(std::exchange(rows, {}));
  for (const auto& [first, verdicts] : outcome.report.comparisons) {
    const std::string pair =
        outcome.results.size() > 2
            ? fmt::format("{} vs. {}: ", runner_name(first), runner_name(first + 1))
            : "";
    for (std::size_t i = 0; i < verdicts.size(); ++i) {
      for (const OutputVerdict& verdict : verdicts[i]) {
        rows.push_back({verdict.passed ? "PASSED" : "FAILED", label(first, verdict.output, i),
                        pair + verdict.detail});
      }
    }
  }
  for (const auto& [runner, iteration, output, nans, infinities] : outcome.report.invalid) {
    rows.push_back(
        {"FAILED", label(runner, output, iteration),
         fmt::format("{} gives {} NaNs and {} infinities", runner_name(runner), nans, infinities)});
  }
  if (outcome.options.validates && outcome.report.invalid.empty())
    rows.push_back({"PASSED", "all", "no NaN and no infinity"});
  print_table(rows);
}

void print_json(const RunOutcome& outcome, const EngineCore* engine) {
  Json summary = {{"device", nullptr},        {"cache", nullptr},
                  {"runners", Json::array()}, {"comparisons", Json::array()},
                  {"invalid", Json::array()}, {"passed", outcome.report.passed()}};
  if (engine != nullptr)
    summary.update({{"device", engine->backend().info().name},
                    {"cache", format_as(engine->cache_report.status)}});
  for (const RunnerResults& runner : outcome.results)
    summary["runners"].push_back(describe_runner(runner));
  for (const auto& [first, verdicts] : outcome.report.comparisons) {
    for (std::size_t i = 0; i < verdicts.size(); ++i) {
      for (const OutputVerdict& verdict : verdicts[i]) {
        summary["comparisons"].push_back({{"runner", first},
                                          {"iteration", i},
                                          {"output", verdict.output},
                                          {"passed", verdict.passed},
                                          {"detail", verdict.detail},
                                          {"max_absolute_error", verdict.max_absolute_error},
                                          {"relative_l2_error", verdict.relative_l2_error}});
      }
    }
  }
  for (const auto& [runner, iteration, output, nans, infinities] : outcome.report.invalid) {
    summary["invalid"].push_back({{"runner", runner},
                                  {"iteration", iteration},
                                  {"output", output},
                                  {"nans", nans},
                                  {"infinities", infinities}});
  }
  print_line(to_text(summary));
}

}  // namespace tinforge
