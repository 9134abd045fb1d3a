#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "cli/common/command.hpp"

namespace tinforge {

/// Adds a flag whose value is one of a few words.
template <class Value, class Target>
void add_choice(Command command, const std::string& names, const std::string& help,
                const std::vector<std::pair<std::string, Value>>& choices, Target& target) {
  std::string listed;
  for (const auto& choice : choices) listed += (listed.empty() ? "" : "|") + choice.first;
  command.option(names, listed, help, [choices, listed, &target](const std::string& word) {
    for (const auto& [name, value] : choices) {
      if (name == word) return void(target = value);
    }
    fail("'{}' is not one of {}", word, listed);
  });
}

}  // namespace tinforge
