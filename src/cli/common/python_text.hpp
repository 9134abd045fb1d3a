#pragma once

#include <fmt/ranges.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tinforge/options.hpp"

/// Values as Python's source. Text is always a quoted literal, whatever it holds.
namespace tinforge {

std::string python_literal(const std::string& text);
std::string python_literal(double number);
inline std::string python_literal(std::int64_t number) { return std::to_string(number); }

template <class Item>
std::string python_literal(const std::vector<Item>& items) {
  std::vector<std::string> parts;
  for (const Item& item : items) parts.push_back(python_literal(item));
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

/// `text_of` writes each value.
template <class Entries, class Write>
std::string python_dictionary(const Entries& entries, Write text_of) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : entries)
    parts.push_back(python_literal(name) + ": " + text_of(value));
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

template <class Value>
std::string python_literal(const std::map<std::string, Value>& entries) {
  return python_dictionary(entries, [](const Value& value) { return python_literal(value); });
}

/// Keyword arguments, as names and source.
using Keywords = std::vector<std::pair<std::string, std::string>>;

/// The arguments of `tinforge.open_engine` for the options that are given.
Keywords engine_keywords(const EngineOptions& options);

/// `start` and the arguments in brackets: on one line if that is short, or else one on each.
std::string python_call(const std::string& start, std::vector<std::string> arguments,
                        const Keywords& keywords);

}  // namespace tinforge
