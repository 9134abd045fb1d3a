#include <fmt/ranges.h>

#include <algorithm>

#include "base/convert.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/run.hpp"
#include "formats/json.hpp"
#include "tools/compare/by_name.hpp"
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

std::string describe_arrays(const Iteration& iteration) {
  Words lines;
  for (const std::string& name : names_in_order(iteration.outputs, iteration.order)) {
    lines.push_back(describe_array(name, iteration.outputs.at(name)));
  }
  return fmt::format("{{{}}}", fmt::join(lines, ",\n "));
}

void log_outcome(bool passed, const std::string& text) {
  const std::size_t indent = text.find_first_not_of(' ');
  print_result(
      fmt::format("{:{}}{} | {}", "", indent, passed ? "PASSED" : "FAILED", text.substr(indent)),
      passed ? Severity::finish : Severity::error);
}

void log_verdict(const OutputVerdict& verdict, const CheckOptions& options) {
  const CompareOptions& rules = options.compare;
  const bool is_simple = rules.rule == CompareRule::simple && options.compare_script.empty();
  print_result(
      fmt::format("    Comparing Output: '{}' with '{}'", verdict.output, verdict.reference),
      Severity::start);
  if (!is_simple)
    return log_outcome(verdict.passed,
                       fmt::format("        Output: '{}' | {}", verdict.output, verdict.detail));
  print_result(fmt::format(
      "        Error Metrics: {} | {}; largest difference {:.5g}, relative L2 error {:.5g}",
      verdict.output, verdict.detail, verdict.max_absolute_error, verdict.relative_l2_error));
  const auto limit = [&](const ByName<double>& limits) {
    const std::string text = fmt::format("{}", setting_for(limits, verdict.output).value_or(1e-5));
    return text.find_first_not_of("0123456789") == std::string::npos ? text + ".0" : text;
  };
  log_outcome(
      verdict.passed,
      fmt::format("        Output: '{}' | Difference {} tolerance (rel={}, abs={})", verdict.output,
                  verdict.passed ? "is within" : "exceeds", limit(rules.rtol), limit(rules.atol)));
}

void log_comparison(const RunOutcome& outcome, const Comparison& comparison) {
  const std::string pair = fmt::format("{} vs. {}", outcome.results[comparison.first].runner,
                                       outcome.results[comparison.first + 1].runner);
  print_result("Accuracy Comparison | " + pair, Severity::start);
  for (std::size_t i = 0; i < comparison.verdicts.size(); ++i) {
    if (comparison.verdicts.size() > 1) print_result(fmt::format("    Iteration: {}", i));
    Words all;
    Words failed;
    for (const OutputVerdict& verdict : comparison.verdicts[i]) {
      log_verdict(verdict, outcome.options);
      all.push_back(verdict.output);
      if (!verdict.passed) failed.push_back(verdict.output);
    }
    log_outcome(failed.empty(),
                fmt::format("    {}: ['{}']",
                            failed.empty() ? "All outputs matched | Outputs" : "Mismatched outputs",
                            fmt::join(failed.empty() ? all : failed, "', '")));
  }
  const int passed = comparison.passed_iterations();
  const auto count = std::ssize(comparison.verdicts);
  const std::string rate = fmt::format("{}", 100.0 * passed / static_cast<double>(count));
  print_result(
      fmt::format("Accuracy Summary | {} | Passed: {}/{} iterations | Pass Rate: {}{}%", pair,
                  passed, count, rate, rate.find('.') == std::string::npos ? ".0" : ""),
      passed == count ? Severity::finish : Severity::error);
}

}  // namespace

std::string tuple_text(const Ints& numbers) {
  return fmt::format("({}{})", fmt::join(numbers, ", "), numbers.size() == 1 ? "," : "");
}

std::string describe_array(const std::string& name, const Tensor& tensor) {
  return fmt::format("{} [dtype={}, shape={}]", name, tensor.type(), tuple_text(tensor.shape()));
}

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

void log_results(const RunnerResults& results, const Iteration& inputs) {
  print_result(
      fmt::format("{}\n---- Inference Input(s) ----\n{}", results.runner, describe_arrays(inputs)));
  print_result(fmt::format("{}\n---- Inference Output(s) ----\n{}", results.runner,
                           describe_arrays(results.iterations[0])));
  double milliseconds = 0;
  for (const Iteration& iteration : results.iterations) milliseconds += iteration.seconds * 1e3;
  print_result(
      fmt::format(
          "{:35} | Completed {} iteration(s) in {:.4g} ms | Average inference time: {:.4g} ms.",
          results.runner, results.iterations.size(), milliseconds,
          milliseconds / static_cast<double>(results.iterations.size())),
      Severity::finish);
}

void log_checks(const RunOutcome& outcome) {
  for (const Comparison& comparison : outcome.report.comparisons)
    log_comparison(outcome, comparison);
  if (!outcome.options.validates) return;
  print_result("Output Validation", Severity::start);
  for (const auto& [runner, iteration, output, nans, infinities] : outcome.report.invalid) {
    const std::string place = fmt::format("Output: {} | {}, iteration {}", output,
                                          outcome.results[runner].runner, iteration);
    if (nans > 0)
      print_result(fmt::format("    NaN Detected | {} NaN(s) | {}", nans, place), Severity::error);
    if (infinities > 0)
      print_result(fmt::format("    Inf Detected | {} infinite value(s) | {}", infinities, place),
                   Severity::error);
  }
  log_outcome(outcome.report.invalid.empty(), "    Output Validation");
}

}  // namespace tinforge
