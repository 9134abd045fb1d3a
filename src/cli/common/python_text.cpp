#include "cli/common/python_text.hpp"

#include <cmath>

#include "engine/options.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kLongestLine = 100;

std::string option_text(const std::vector<Profile>& profiles) {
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

std::string option_text(const std::vector<LayerPrecision>& requests) {
  return python_dictionary(
      requests, [](DataType type) { return python_literal(std::string(name_of(type))); });
}

template <class Value>
std::string option_text(const Value& value) {
  if constexpr (requires { value.value(); }) {
    return option_text(value.value());
  } else if constexpr (std::is_enum_v<Value>) {
    return python_literal(std::string(name_of(value)));
  } else if constexpr (std::is_same_v<Value, bool>) {
    return value ? "True" : "False";
  } else if constexpr (std::is_integral_v<Value>) {
    return std::to_string(value);
  } else {
    return python_literal(value);
  }
}

}  // namespace

// C++'s escapes are Python's too.
std::string python_literal(const std::string& text) { return fmt::format("{:?}", text); }

std::string python_literal(double number) {
  return std::isfinite(number) ? fmt::format("{}", number) : fmt::format("float(\"{}\")", number);
}

Keywords engine_keywords(const EngineOptions& options) {
  Keywords keywords;
  each_option(
      [&](const Option& option, const auto& value) {
        if (is_given(options, option, value))
          keywords.emplace_back(option.name, option_text(value));
      },
      options);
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
