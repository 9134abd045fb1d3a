#pragma once

#include <string>
#include <utility>

#include "cli/common/command.hpp"
#include "tools/compare/by_name.hpp"

namespace tinforge {

/// Splits `NAME:VALUE` at its last colon. A bare value has no name.
std::pair<std::string, std::string> split_named(const std::string& word);

/// Any number that Python's `float` reads, but NaN. Throws UsageError.
double parse_number(const std::string& text);

/// Adds a flag whose values are `[NAME:]VALUE`.
template <class Value, class Parse>
void add_named_values(Command command, const std::string& names, const std::string& value_name,
                      const std::string& help, ByName<Value>& values, Parse parse) {
  command.list(names, "[NAME:]" + value_name, help, [&values, parse](const Words& words) {
    for (const std::string& word : words) {
      const auto [name, text] = split_named(word);
      values[name] = parse(text);
    }
  });
}

}  // namespace tinforge
