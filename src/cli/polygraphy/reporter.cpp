// Polygraphy's log lines, which scripts search.
#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "base/stopwatch.hpp"
#include "cli/polygraphy/parts.hpp"
#include "cli/verbs/array_text.hpp"
#include "cli/verbs/run.hpp"
#include "tools/compare/by_name.hpp"

namespace tinforge::polygraphy {
namespace {

std::string tagged(std::string_view text, Severity severity) {
  std::string line = fmt::format("[{}] ", "VIIIWE!"[static_cast<int>(severity)]);
  if (log_settings().shows_time) line += fmt::format("[{:%T}] ", fmt::gmtime(std::time(nullptr)));
  for (const char letter : text) line += letter == '\n' ? "\n    " : std::string(1, letter);
  return line;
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
  const std::string rate =
      fmt::format("{}", count == 0 ? 100 : passed / static_cast<double>(count) * 100);
  print_result(
      fmt::format("Accuracy Summary | {} | Passed: {}/{} iterations | Pass Rate: {}{}%", pair,
                  passed, count, rate, rate.find('.') == std::string::npos ? ".0" : ""),
      passed == count ? Severity::finish : Severity::error);
}

void log_results(const RunnerResults& results, const std::vector<Iteration>& inputs) {
  if (inputs.empty()) {
    return print_result(fmt::format("{:35} | Completed 0 iteration(s)", results.runner),
                        Severity::finish);
  }
  print_result(fmt::format("{}\n---- Inference Input(s) ----\n{}", results.runner,
                           describe_arrays(inputs[0])));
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

// Whether the verb's lines stand between a RUNNING line and a verdict.
bool is_framed(const Command& verb) {
  const Words bare{"capability", "convert",  "data",       "diff-tactics", "insert", "list",
                   "match",      "model",    "onnx-gs",    "replace",      "shard",  "shard-hints",
                   "tactics",    "to-input", "trt-config", "trt-network"};
  return std::ranges::count(bare, verb.name()) == 0 && verb.given("--gen-script").empty();
}

class TaggedReporter final : public Reporter {
 public:
  explicit TaggedReporter(std::string command_line) : command_line_(std::move(command_line)) {}

  void result(std::string_view text, Severity severity) const override {
    if (is_shown(severity)) print_line(tagged(text, severity));
  }

  void message(std::string_view /*label*/, std::string_view text,
               Severity severity) const override {
    print_line(tagged(text, severity), severity == Severity::fatal ? stderr : stdout);
  }

  std::FILE* prompt_stream() const override { return stdout; }

  int run_verb(const Command& verb, const Command::Action& action) const override {
    if (!is_framed(verb)) return action();
    print_result("RUNNING | Command: " + command_line_, Severity::start);
    const Stopwatch clock;
    const auto finish = [&](int code) {
      print_result(fmt::format("{} | Runtime: {:.3f}s | Command: {}",
                               code == 0 ? "PASSED" : "FAILED", clock.seconds(), command_line_),
                   code == 0 ? Severity::finish : Severity::error);
      return code;
    };
    try {
      return finish(action());
    } catch (...) {
      finish(1);
      throw;
    }
  }

  void runner_finished(RunnerResults& results, int earlier, std::time_t start,
                       const std::vector<Iteration>& inputs) const override {
    results.runner +=
        fmt::format("-runner-N{}-{:%m/%d/%y-%H:%M:%S}", earlier, *std::localtime(&start));
    log_results(results, inputs);
  }

  void run_finished(const RunOutcome& outcome) const override { log_checks(outcome); }

 private:
  std::string command_line_;
};

}  // namespace

std::shared_ptr<const Reporter> tagged_reporter(std::string command_line) {
  return std::make_shared<TaggedReporter>(std::move(command_line));
}

}  // namespace tinforge::polygraphy
