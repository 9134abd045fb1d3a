#include "cli/common/compare_flags.hpp"

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "cli/common/choices.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/named_values.hpp"

namespace tinforge {
namespace {

double parse_limit(const std::string& text) {
  const double limit = parse_number(text);
  if (limit < 0) fail("'{}' is not a number of 0 or more", text);
  return limit;
}

double parse_share(const std::string& text) {
  if (parse_limit(text) > 1) fail("'{}' is not a number from 0 to 1", text);
  return parse_limit(text);
}

ErrorStatistic parse_statistic(const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames = {"elemwise", "max", "mean", "median",
                                                      "quantile"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail("'{}' is not one of elemwise, max, mean, median, quantile", name);
  return static_cast<ErrorStatistic>(found - kNames.begin());
}

TopIndices parse_top(const std::string& text) {
  if (!text.starts_with("top-")) fail("'{}' is not top-K or top-K,axis=N", text);
  const std::size_t comma = text.find(",axis=");
  TopIndices top{parse_integer(text.substr(4, comma - 4), 1)};
  if (comma != std::string::npos) top.axis = parse_integer(text.substr(comma + 6), -64, 64);
  return top;
}

}  // namespace

void CompareFlags::add_to(Command command) {
  using enum CompareRule;
  options_ = command.dialect().defaults.checks;
  CompareOptions& rules = options_.compare;
  add_choice<CompareRule>(command, "--compare",
                          "The rule [relative-l2, or simple with any of its flags]",
                          {{"simple", simple},
                           {"indices", indices},
                           {"relative-l2", relative_l2},
                           {"distance", distance},
                           {"quality", quality}},
                          rule_);
  add_named_values(command, "--atol", "X", "An element fails if it exceeds both limits [1e-5]",
                   rules.atol, parse_limit);
  add_named_values(command, "--rtol", "X", "The limit relative to the second runner [1e-5]",
                   rules.rtol, parse_limit);
  add_named_values(command, "--check-error-stat", "STAT",
                   "elemwise, max, mean, median or quantile [elemwise]", rules.statistic,
                   parse_statistic);
  add_named_values(command, "--error-quantile", "Q", "For that statistic [0.99]", rules.quantile,
                   parse_share);
  command.flag("--infinities-compare-equal", rules.infinities_equal,
               "Otherwise any infinity fails");
  command.flag(
      "--no-shape-check", [&rules] { rules.checks_shapes = false; },
      "Transpose or reshape the second output to fit");
  add_named_values(command, "--postprocess", "top-K[,axis=N]",
                   "Compare the indices of the largest values", rules.top, parse_top);
  add_named_values(command, "--index-tolerance", "N", "For --compare indices [0]",
                   rules.index_tolerance,
                   [](const std::string& text) { return parse_integer(text, 0); });
  command.option("--compare-func-script", "FILE.py[:FUNCTION]",
                 "A function, compare_outputs, in place of the rule", options_.compare_script);
  command.flag("--validate", options_.validates, "Fail if any output holds a NaN or an infinity");
  command.flag("--fail-fast", options_.fails_fast, "Stop at the first failure");
}

bool CompareFlags::tunes_simple_rule() const {
  const CompareOptions& rules = options_.compare;
  return !rules.atol.empty() || !rules.rtol.empty() || !rules.statistic.empty() ||
         !rules.quantile.empty() || rules.infinities_equal;
}

bool CompareFlags::are_given() const {
  const CompareOptions& rules = options_.compare;
  return rule_ || tunes_simple_rule() || !rules.index_tolerance.empty() || !rules.top.empty() ||
         !rules.checks_shapes || !options_.compare_script.empty();
}

CheckOptions CompareFlags::options(double error_limit) const {
  CheckOptions options = options_;
  CompareOptions& rules = options.compare;
  rules.max_error = error_limit;
  rules.rule = rule_.value_or(tunes_simple_rule() ? CompareRule::simple : rules.rule);
  const bool has_script = !options.compare_script.empty();
  if (tunes_simple_rule() && (has_script || rules.rule != CompareRule::simple)) {
    log(LogLevel::warning, "tolerances are only for --compare simple, and have no effect here");
  }
  if (!rules.index_tolerance.empty() && (has_script || rules.rule != CompareRule::indices)) {
    log(LogLevel::warning,
        "--index-tolerance is only for --compare indices, and has no effect here");
  }
  return options;
}

}  // namespace tinforge
