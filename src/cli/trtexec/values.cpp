#include "cli/trtexec/values.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"

namespace tinforge::trtexec {
namespace {

constexpr auto kTypes = std::to_array<std::pair<std::string_view, DataType>>({
    {"fp32", DataType::float32},
    {"fp16", DataType::float16},
    {"bf16", DataType::bfloat16},
    {"fp8", DataType::float8_e4m3fn},
    {"int64", DataType::int64},
    {"int32", DataType::int32},
    {"int8", DataType::int8},
    {"uint8", DataType::uint8},
    {"bool", DataType::boolean},
});

constexpr auto kVectorisedFormats =
    std::to_array<std::string_view>({"chw2", "chw4", "chw16", "chw32", "hwc8", "hwc16", "dhwc8",
                                     "cdhw32", "dla_linear", "dla_hwc4"});

template <class Number>
Number number(std::string_view text, Number least, Number greatest, std::string_view kind) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !(value >= least && value <= greatest)) {
    fail<InputError>("'{}' is not a {} from {} to {}", text, kind, least, greatest);
  }
  return value;
}

std::string unquoted(std::string_view text) {
  text = trimmed(text);
  const bool is_quoted =
      text.size() >= 2 && text.find_first_of("'\"") == 0 && text[0] == text.back();
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

// A comma inside a quoted name does not end an entry.
std::vector<std::string_view> entries(std::string_view text) {
  std::vector<std::string_view> found;
  while (!(text = trimmed(text)).empty()) {
    const std::size_t closing = text.find_first_of("'\"") == 0 ? text.find(text[0], 1) : 0;
    found.push_back(text.substr(0, text.find(',', closing)));
    text.remove_prefix(std::min(found.back().size() + 1, text.size()));
  }
  return found;
}

PortFormat port_format(std::string_view text) {
  for (const std::string_view alternative : split(text, '+')) {
    const std::size_t colon = alternative.find(':');
    const std::string_view layout = alternative.substr(colon + 1);
    if (std::ranges::count(kVectorisedFormats, layout) > 0) continue;
    constexpr std::array kSpatialAxes{0, 2, 3};
    PortFormat format{.axes_before_channels = kSpatialAxes[choice(layout, {"chw", "hwc", "dhwc"})]};
    if (colon != std::string_view::npos) format.type = data_type(alternative.substr(0, colon));
    return format;
  }
  fail<InputError>(
      "'{}' is not supported: vectorised formats are NVIDIA's own; use chw, hwc or dhwc", text);
}

}  // namespace

int whole_number(std::string_view text, int least, int greatest) {
  return number(text, least, greatest, "whole number");
}

double real_number(std::string_view text, double least, double greatest) {
  return number(text, least, greatest, "number");
}

int choice(std::string_view text, std::initializer_list<std::string_view> names) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto* found = std::ranges::find_if(names, [&](std::string_view name) {
    return std::ranges::equal(name, text, {}, lower, lower);
  });
  if (found != names.end()) return static_cast<int>(found - names.begin());
  fail<InputError>("'{}' is not one of {}", text, fmt::join(names.begin(), names.end(), ", "));
}

std::vector<std::string> names(std::string_view text) {
  std::vector<std::string> found;
  for (const std::string_view entry : entries(text)) found.push_back(unquoted(entry));
  return found;
}

std::vector<std::pair<std::string, std::string>> named_values(std::string_view text,
                                                              bool allows_bare) {
  std::vector<std::pair<std::string, std::string>> found;
  for (const std::string_view entry : entries(text)) {
    const std::size_t colon = entry.rfind(':');
    if (colon == std::string_view::npos && !allows_bare)
      fail<InputError>("'{}' is not of the form name:value", entry);
    std::string name = colon == std::string_view::npos ? "" : unquoted(entry.substr(0, colon));
    if (std::ranges::any_of(found, [&](const auto& other) { return other.first == name; })) {
      fail<InputError>("'{}' is given twice", name);
    }
    found.emplace_back(std::move(name), unquoted(entry.substr(colon + 1)));
  }
  return found;
}

ShapeMap shapes(std::string_view text) {
  ShapeMap found;
  for (const auto& [name, sizes] : named_values(text)) {
    std::vector<std::int64_t>& shape = found[name];
    if (sizes.empty() || sizes == "scalar") continue;
    // A shape tensor's values stand here too, and -1 is a usual one.
    for (const std::string_view size : split(sizes, 'x')) shape.push_back(whole_number(size, -1));
  }
  return found;
}

DataType data_type(std::string_view text) {
  for (const auto& [name, type] : kTypes) {
    if (name == text) return type;
  }
  fail<InputError>("'{}' is not a type such as fp32, fp16, bf16, int32 or int8", text);
}

std::string type_name(DataType type) {
  for (const auto& [name, known] : kTypes) {
    if (known == type) return std::string(name);
  }
  return std::string(name_of(type));
}

std::vector<PortFormat> port_formats(std::string_view text) {
  std::vector<PortFormat> formats;
  for (const std::string_view entry : entries(text)) formats.push_back(port_format(entry));
  return formats;
}

}  // namespace tinforge::trtexec
