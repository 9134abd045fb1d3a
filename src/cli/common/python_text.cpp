#include "cli/common/python_text.hpp"

#include <cmath>

namespace tinforge {
namespace {

constexpr std::size_t kLongestLine = 100;

std::string profiles_text(const std::vector<Profile>& profiles) {
  std::vector<std::string> parts;
  parts.reserve(profiles.size());
  for (const Profile& profile : profiles) {
    parts.push_back(python_dictionary(profile, [](const ShapeRange& range) {
      return fmt::format("tinforge.ShapeRange({}, {}, {})", python_literal(range.min),
                         python_literal(range.opt), python_literal(range.max));
    }));
  }
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

}  // namespace

// C++'s escapes are Python's too.
std::string python_literal(const std::string& text) { return fmt::format("{:?}", text); }

std::string python_literal(double number) {
  return std::isfinite(number) ? fmt::format("{}", number) : fmt::format("float(\"{}\")", number);
}

Keywords engine_keywords(const EngineOptions& options) {
  Keywords keywords;
  const auto add = [&](bool is_given, const char* name, const std::string& source) {
    if (is_given) keywords.emplace_back(name, source);
  };
  const auto add_text = [&](const char* name, std::string_view text) {
    add(!text.empty(), name, python_literal(std::string(text)));
  };
  const auto named = [](const auto& choice, const std::vector<std::string_view>& names) {
    return choice ? names.at(static_cast<int>(*choice)) : "";
  };
  const Calibration& calibration = options.calibration;
  add_text("device", options.device);
  if (options.precision.is_set()) add_text("precision", name_of(options.precision));
  add(options.tf32.is_set(), "tf32", options.tf32 ? "True" : "False");
  add(options.threads != 0, "threads", std::to_string(options.threads));
  add(options.optimization_level.is_set(), "optimization_level",
      std::to_string(options.optimization_level));
  add(!options.input_shapes.empty(), "input_shapes", python_literal(options.input_shapes));
  add(!options.profiles.empty(), "profiles", profiles_text(options.profiles));
  add(options.workspace_limit.has_value(), "workspace_limit",
      std::to_string(options.workspace_limit.value_or(0)));
  add(!options.weights.empty(), "weights", python_literal(options.weights));
  add_text("cache_dir", options.cache.directory);
  add_text("cache_mode", named(options.cache.mode, {"use", "off", "force_rebuild", "never_build"}));
  if (options.quantization.is_set()) add_text("quantization", name_of(options.quantization));
  add_text("calibration_method", named(calibration.method, {"min_max", "entropy", "percentile"}));
  add(calibration.percentile.is_set(), "calibration_percentile",
      python_literal(calibration.percentile.value()));
  add_text("calibration_cache", calibration.cache);
  add(!options.layer_precisions.empty() || options.clears.layer_precisions, "layer_precisions",
      python_dictionary(options.layer_precisions,
                        [](DataType type) { return python_literal(std::string(name_of(type))); }));
  add(options.obeys_layer_precisions.is_set(), "obey_layer_precisions",
      options.obeys_layer_precisions ? "True" : "False");
  add(!options.guard.enabled, "guard", "False");
  add(options.guard.max_error.has_value(), "max_error",
      python_literal(options.guard.max_error.value_or(0)));
  add(!options.plugins.empty(), "plugins", python_literal(options.plugins));
  add(!options.knobs.empty(), "knobs", python_literal(options.knobs));
  return keywords;
}

std::string python_call(const std::string& start, std::vector<std::string> arguments,
                        const Keywords& keywords) {
  for (const auto& [name, source] : keywords)
    arguments.push_back(fmt::format("{}={}", name, source));
  std::string line = fmt::format("{}({})\n", start, fmt::join(arguments, ", "));
  if (line.size() <= kLongestLine) return line;
  const std::string indent(start.find_first_not_of(' '), ' ');
  return fmt::format("{0}(\n{1}    {2},\n{1})\n", start, indent,
                     fmt::join(arguments, ",\n    " + indent));
}

}  // namespace tinforge
