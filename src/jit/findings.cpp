#include "jit/findings.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "formats/json.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::string_view, 4> kWideningNames{"none", "unquantized", "result", "whole"};

Widening parse_widening(const std::string& name) {
  const auto* found = std::ranges::find(kWideningNames, name);
  if (found == kWideningNames.end())
    fail<FileError>("its precision '{}' needs a later release of Tinforge", name);
  return static_cast<Widening>(found - kWideningNames.begin());
}

float float_above(const Json& number, double bound) {
  const double value = number.get<double>();
  if (!(std::abs(value) <= std::numeric_limits<float>::max()) ||
      static_cast<float>(value) <= bound) {
    fail<FileError>("one of its calibration ranges is damaged");
  }
  return static_cast<float>(value);
}

Json describe_bound(const Bound& bound) {
  return {{"max_error", bound.max_error ? Json(*bound.max_error) : Json()},
          {"is_on_real_inputs", bound.is_on_real_inputs},
          {"is_by_metric", bound.is_by_metric}};
}

Bound parse_bound(const Json& description) {
  Bound bound{std::nullopt, description.at("is_on_real_inputs"), description.at("is_by_metric")};
  if (const Json& limit = description.at("max_error"); !limit.is_null()) {
    bound.max_error = limit.get<double>();
    if (*bound.max_error < 0) fail<FileError>("its largest error is damaged");
  }
  return bound;
}

}  // namespace

Json describe_findings(const Findings& findings) {
  Json description{{"ranges", Json::object()}, {"widenings", Json::object()}};
  for (const auto& [name, range] : findings.ranges) {
    description["ranges"][name] = {
        {"high", range.high}, {"divisors", range.divisors}, {"means", range.means}};
  }
  for (const auto& [name, widening] : findings.widenings) {
    description["widenings"][name] = kWideningNames.at(static_cast<std::size_t>(widening));
  }
  description["errors"] = findings.errors;
  description["made_up_samples"] = findings.made_up_samples;
  for (const auto& [name, interval] : findings.input_intervals) {
    description["input_intervals"][name] = {{"low", interval.low}, {"high", interval.high}};
  }
  if (findings.bound) description["bound"] = describe_bound(*findings.bound);
  if (!findings.stripped_weights.empty())
    description["stripped_weights"] = findings.stripped_weights;
  return description;
}

Findings parse_findings(const Json& description) {
  Findings findings;
  for (const auto& [name, stored] : description.at("ranges").items()) {
    ActivationRange& range = findings.ranges[name];
    range = {float_above(stored.at("high"), 0)};
    for (const Json& divisor : stored.at("divisors")) {
      range.divisors.push_back(float_above(divisor, 0));
    }
    for (const Json& mean : stored.at("means")) range.means.push_back(float_above(mean, -HUGE_VAL));
  }
  for (const auto& [name, widening] : description.at("widenings").items()) {
    findings.widenings[name] = parse_widening(widening);
  }
  for (const auto& [name, error] : description.at("errors").items()) {
    // JSON has no infinity, and writes null.
    findings.errors[name] = error.is_null() ? HUGE_VAL : error.get<double>();
  }
  findings.origin_is_unknown = !description.contains("made_up_samples");
  findings.made_up_samples = description.value("made_up_samples", findings.made_up_samples);
  const Json intervals = description.value("input_intervals", Json::object());
  for (const auto& [name, interval] : intervals.items()) {
    findings.input_intervals[name] = {float_above(interval.at("low"), -HUGE_VAL),
                                      float_above(interval.at("high"), -HUGE_VAL)};
  }
  if (description.contains("bound")) findings.bound = parse_bound(description.at("bound"));
  findings.stripped_weights = description.value("stripped_weights", "");
  return findings;
}

}  // namespace tinforge
