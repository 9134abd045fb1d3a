#include "formats/calibration_cache.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kHeader = "TRT-";
constexpr std::string_view kWeightMark = "(Tinforge) weight ";
constexpr std::string_view kMadeUpMark = "(Tinforge) made-up inputs";
constexpr std::string_view kLowMark = "(Tinforge) low ";
constexpr std::string_view kHighMark = "(Tinforge) high ";

struct ChannelList {
  std::string_view mark;
  std::vector<float> CalibrationTable::Entry::* values;
  float bound;  ///< Each value is above it.
};
constexpr std::array<ChannelList, 2> kChannelLists{
    {{"#divisor", &CalibrationTable::Entry::divisors, 0},
     {"#mean", &CalibrationTable::Entry::means, -HUGE_VALF}}};

std::optional<std::uint32_t> parse_number(std::string_view text, int base) {
  std::uint32_t value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value, base);
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

bool parse_channel(const std::string& name, float value, CalibrationTable& table) {
  for (const ChannelList& list : kChannelLists) {
    const std::size_t mark = name.rfind(list.mark);
    const auto owner = table.entries.find(name.substr(0, mark));
    if (mark == std::string::npos || owner == table.entries.end()) continue;
    std::vector<float>& values = owner->second.*list.values;
    if (parse_number(name.substr(mark + list.mark.size()), 10) != values.size()) {
      fail<FileError>("'{}' is out of order", name);
    }
    if (!std::isfinite(value) || value <= list.bound) fail<FileError>("'{}' is {}", name, value);
    values.push_back(value);
    return true;
  }
  return false;
}

bool parse_origin(const std::string& name, std::uint32_t bits, CalibrationTable& table) {
  if (name.starts_with(kWeightMark)) {
    table.weights[name.substr(kWeightMark.size())] = bits;
    return true;
  }
  if (name == kMadeUpMark) {
    table.is_made_up = true;
    return true;
  }
  const bool is_low = name.starts_with(kLowMark);
  if (!is_low && !name.starts_with(kHighMark)) return false;
  const auto value = std::bit_cast<float>(bits);
  if (!std::isfinite(value)) fail<FileError>("'{}' is {}", name, value);
  auto& ends = is_low ? table.input_lows : table.input_highs;
  ends[name.substr((is_low ? kLowMark : kHighMark).size())] = value;
  return true;
}

void parse_entry(std::string_view line, CalibrationTable& table) {
  const std::size_t colon = line.rfind(':');
  const auto bits = parse_number(trimmed(line.substr(colon + 1)), 16);
  if (colon == std::string_view::npos || !bits) {
    fail<FileError>("expected a tensor's name, a colon and up to 8 hexadecimal digits");
  }
  const std::string name(trimmed(line.substr(0, colon)));
  const auto value = std::bit_cast<float>(*bits);
  if (parse_origin(name, *bits, table) || parse_channel(name, value, table)) return;
  // TensorRT gives the tensors of a mask an infinite scale.
  if (!(value >= 0)) fail<FileError>("the scale of '{}' is {}", name, value);
  const auto [entry, is_new] = table.entries.try_emplace(name, CalibrationTable::Entry{value});
  if (!is_new && entry->second.scale != value) fail<FileError>("'{}' has two scales", name);
}

}  // namespace

CalibrationTable parse_calibration_cache(std::string_view text) {
  if (text.size() > kLongestCalibrationCache) fail<FileError>("it is longer than the limit, 1 GiB");
  const std::string decoded = decoded_text(text);
  CalibrationTable table;
  bool has_header = false;
  std::int64_t number = 0;
  for (const std::string_view whole : lines_of(decoded)) {
    const std::string_view line = trimmed(whole);
    ++number;
    if (line.empty()) continue;
    try {
      if (has_header) {
        parse_entry(line, table);
      } else if (line.starts_with(kHeader)) {
        table.algorithm = line.substr(line.rfind('-') + 1);
        has_header = true;
      } else {
        fail<FileError>("expected a header such as TRT-100000-EntropyCalibration2");
      }
    } catch (const FileError& error) {
      fail<FileError>("line {}: {}", number, error.what());
    }
  }
  if (table.is_made_up) table.entries.clear();
  return table;
}

std::string serialize_calibration_cache(const CalibrationTable& table) {
  std::string text = fmt::format("{}100000-{}\n", kHeader, table.algorithm);
  if (table.is_made_up) text += fmt::format("{}: 00000001\n", kMadeUpMark);
  for (const auto& [name, entry] : table.entries) {
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<std::uint32_t>(entry.scale));
    for (const ChannelList& list : kChannelLists) {
      for (std::size_t channel = 0; const float value : entry.*list.values) {
        text += fmt::format("{}{}{}: {:08x}\n", name, list.mark, channel++,
                            std::bit_cast<std::uint32_t>(value));
      }
    }
  }
  const auto add_lines = [&](std::string_view mark, const auto& values) {
    for (const auto& [name, value] : values) {
      text += fmt::format("{}{}: {:08x}\n", mark, name, std::bit_cast<std::uint32_t>(value));
    }
  };
  add_lines(kLowMark, table.input_lows);
  add_lines(kHighMark, table.input_highs);
  add_lines(kWeightMark, table.weights);
  return text;
}

std::string calibration_name(std::string_view tensor) {
  const auto has_mark = [&](const ChannelList& list) {
    return tensor.find(list.mark) != tensor.npos;
  };
  const bool is_plain = tensor == trimmed(tensor) && tensor.find_first_of("\r\n") == tensor.npos &&
                        std::ranges::none_of(kChannelLists, has_mark);
  return is_plain ? std::string(tensor) : fmt::format("{:?}", tensor);
}

}  // namespace tinforge
