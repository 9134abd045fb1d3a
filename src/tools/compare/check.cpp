#include "tools/compare/check.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "tools/compare/by_name.hpp"
#include "tools/compare/compare.hpp"
#include "tools/compare/rules.hpp"
#include "tools/external/hooks.hpp"

namespace tinforge {
namespace {

bool all_passed(const std::vector<OutputVerdict>& verdicts) {
  return std::ranges::all_of(verdicts, &OutputVerdict::passed);
}

void warn_of_unknown_names(const std::vector<RunnerResults>& results,
                           const CompareOptions& options) {
  std::set<std::string> names{""};
  for (const RunnerResults& runner : results) {
    if (runner.iterations.empty()) continue;
    for (const auto& [name, tensor] : runner.iterations[0].outputs) names.insert(name);
  }
  const auto check = [&](const auto&... settings) {
    const auto check_one = [&](const auto& setting) {
      if (!names.insert(setting.first).second) return;
      log(LogLevel::warning, "no output is named '{}', so its setting is unused", setting.first);
    };
    (std::ranges::for_each(settings, check_one), ...);
  };
  check(options.atol, options.rtol, options.statistic, options.quantile, options.index_tolerance,
        options.top);
}

// Fails what a rule lets pass only because it had nothing to compare.
void fail_empty_checks(const Iteration& candidate, const Iteration& reference,
                       const CompareOptions& rules, std::vector<OutputVerdict>& verdicts) {
  for (OutputVerdict& verdict : verdicts) {
    if (!verdict.passed) continue;
    const Tensor& found = candidate.outputs.at(verdict.output);
    if (is_all_nan(found) || is_all_nan(reference.outputs.at(verdict.reference))) {
      verdict.passed = false;
      verdict.detail = "all its values are NaN, or all the reference's";
    } else if (rules.rule == CompareRule::indices && found.size() > 0) {
      const Iteration ranked = postprocessed({{{verdict.output, found}}}, rules);
      const Ints& shape = ranked.outputs.at(verdict.output).shape();
      const std::int64_t tolerance = setting_for(rules.index_tolerance, verdict.output).value_or(0);
      if (tolerance < (shape.empty() ? 1 : shape.back())) continue;
      verdict.passed = false;
      verdict.detail = fmt::format("an index tolerance of {} leaves nothing to compare", tolerance);
    }
  }
}

void fail_lost_outputs(const Iteration& reference, std::vector<OutputVerdict>& verdicts) {
  std::set<std::string> paired;
  for (const OutputVerdict& verdict : verdicts) paired.insert(verdict.reference);
  for (const std::string& name : names_in_order(reference.outputs, reference.order)) {
    if (paired.contains(name)) continue;
    verdicts.push_back({name, name, false, "only the reference has this output"});
  }
}

Comparison compare_runners(const std::vector<RunnerResults>& results, std::size_t first,
                           const CompareHook& judge_pair, const CheckOptions& options) {
  const RunnerResults& candidate = results[first];
  const RunnerResults& reference = results[first + 1];
  const std::size_t count = std::min(candidate.iterations.size(), reference.iterations.size());
  if (candidate.iterations.size() != reference.iterations.size() || count == 0) {
    const std::string counts =
        fmt::format("'{}' has {} iterations and '{}' has {}", candidate.runner,
                    candidate.iterations.size(), reference.runner, reference.iterations.size());
    if (count == 0 && !options.allows_empty_checks)
      fail<InputError>("{}, so there is nothing to compare", counts);
    if (!options.allows_unpaired_iterations)
      fail<InputError>("{}, so some would go unchecked", counts);
    log(LogLevel::warning, "{}; comparing the first {}", counts, count);
  }
  Comparison comparison{first};
  for (std::size_t i = 0; i < count; ++i) {
    auto& verdicts = comparison.verdicts.emplace_back(
        judge_pair(candidate.iterations[i], reference.iterations[i]));
    if (!options.fails_fast || all_passed(verdicts)) continue;
    verdicts.erase(std::ranges::find(verdicts, false, &OutputVerdict::passed) + 1, verdicts.end());
    break;
  }
  return comparison;
}

std::vector<InvalidOutput> find_invalid(const std::vector<RunnerResults>& results,
                                        const CheckOptions& options) {
  std::vector<InvalidOutput> invalid;
  for (std::size_t runner = 0; runner < results.size(); ++runner) {
    for (int i = 0; i < std::ssize(results[runner].iterations); ++i) {
      const Iteration& iteration = results[runner].iterations[i];
      for (const std::string& name : names_in_order(iteration.outputs, iteration.order)) {
        const Statistics found = statistics_of(iteration.outputs.at(name)).value_or(Statistics());
        if (found.nans + found.infinities == 0) continue;
        if (options.validates_after_postprocess && setting_for(options.compare.top, name)) {
          log(LogLevel::warning, "--postprocess hides the NaNs or infinities of output '{}'", name);
          continue;
        }
        invalid.push_back({runner, i, name, found.nans, found.infinities});
        if (options.fails_fast) return invalid;
      }
    }
  }
  return invalid;
}

}  // namespace

int Comparison::passed_iterations() const {
  return static_cast<int>(std::ranges::count_if(verdicts, all_passed));
}

bool CheckReport::passed() const {
  return invalid.empty() && std::ranges::all_of(comparisons, [](const Comparison& one) {
           return one.passed_iterations() == std::ssize(one.verdicts);
         });
}

CheckReport check_results(const std::vector<RunnerResults>& results, const CheckOptions& options) {
  const CompareOptions& rules = options.compare;
  warn_of_unknown_names(results, rules);
  const CompareHook script = options.compare_script.empty() || results.size() < 2
                                 ? CompareHook()
                                 : compare_by_script(options.compare_script);
  const CompareHook judge_pair = [&](const Iteration& a, const Iteration& b) {
    if (script) return script(postprocessed(a, rules), postprocessed(b, rules));
    std::vector<OutputVerdict> verdicts = compare(a, b, rules);
    if (!options.allows_empty_checks) fail_empty_checks(a, b, rules, verdicts);
    if (!options.allows_other_outputs) fail_lost_outputs(b, verdicts);
    return verdicts;
  };
  CheckReport report;
  for (std::size_t first = 0; first + 1 < results.size(); ++first) {
    report.comparisons.push_back(compare_runners(results, first, judge_pair, options));
    if (options.fails_fast && !report.passed()) break;
  }
  if (options.validates) report.invalid = find_invalid(results, options);
  return report;
}

}  // namespace tinforge
