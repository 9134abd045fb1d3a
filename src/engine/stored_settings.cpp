#include "engine/stored_settings.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace tinforge {
namespace {

constexpr std::array<std::string_view, 3> kPrecisionNames{"fp32", "fp16", "bf16"};
constexpr std::array<std::string_view, 3> kQuantizationNames{"none", "int8", "fp8"};
constexpr std::array<std::string_view, 4> kWideningNames{"none", "unquantized", "result", "whole"};

[[noreturn]] void refuse_name(const std::string& name) {
  fail<FileError>("its precision '{}' needs a later release of Tinforge", name);
}

template <class Enum>
Enum parse_name(const std::string& name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) refuse_name(name);
  return static_cast<Enum>(found - names.begin());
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

std::string_view name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<std::size_t>(precision));
}

std::string_view name_of(Quantization quantization) {
  return kQuantizationNames.at(static_cast<std::size_t>(quantization));
}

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
    findings.widenings[name] = parse_name<Widening>(widening, kWideningNames);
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

Json describe_settings(const BuildSettings& settings) {
  Json profiles = Json::array();
  for (const Profile& profile : settings.profiles) {
    Json& ranges = profiles.emplace_back(Json::object());
    for (const auto& [name, range] : profile) {
      ranges[name] = {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
    }
  }
  Json layer_precisions = Json::array();
  for (const auto& [pattern, type] : settings.layer_precisions) {
    layer_precisions.push_back({{"pattern", pattern}, {"type", name_of(type)}});
  }
  return {{"precision", name_of(settings.precision)},
          {"tf32", settings.tf32},
          {"optimization_level", settings.optimization_level},
          {"input_shapes", settings.input_shapes},
          {"profiles", profiles},
          {"workspace_limit", settings.workspace_limit ? Json(*settings.workspace_limit) : Json()},
          {"quantization", name_of(settings.quantization)},
          {"layer_precisions", layer_precisions},
          {"obeys_layer_precisions", settings.obeys_layer_precisions},
          {"knobs", settings.knobs},
          {"findings", describe_findings(settings.findings)}};
}

BuildSettings parse_settings(const Json& description) {
  BuildSettings settings{parse_name<Precision>(description.at("precision"), kPrecisionNames),
                         description.at("tf32")};
  settings.optimization_level =
      static_cast<int>(sizes_from(Json::array({description.at("optimization_level")}))[0]);
  for (const auto& [name, shape] : description.at("input_shapes").items()) {
    settings.input_shapes[name] = sizes_from(shape);
  }
  for (const Json& ranges : description.at("profiles")) {
    Profile& profile = settings.profiles.emplace_back();
    for (const auto& [name, range] : ranges.items()) {
      profile[name] = {sizes_from(range.at("min")), sizes_from(range.at("opt")),
                       sizes_from(range.at("max"))};
    }
  }
  if (const Json limit = description.value("workspace_limit", Json()); limit.is_number_unsigned()) {
    settings.workspace_limit = limit.get<std::uint64_t>();
  }
  settings.quantization =
      parse_name<Quantization>(description.value("quantization", "none"), kQuantizationNames);
  for (const Json& request : description.value("layer_precisions", Json::array())) {
    const std::string name = request.at("type");
    const std::optional<DataType> type = parse_data_type(name);
    if (!type) refuse_name(name);
    settings.layer_precisions.push_back({request.at("pattern"), *type});
  }
  settings.obeys_layer_precisions = description.value("obeys_layer_precisions", false);
  settings.knobs = description.value("knobs", settings.knobs);
  if (description.contains("findings")) {
    settings.findings = parse_findings(description.at("findings"));
  }
  return settings;
}

}  // namespace tinforge
