#pragma once

#include <map>
#include <optional>
#include <string>

namespace tinforge {

/// A setting for each tensor. That of the empty name is for all that have none.
template <class Value>
using ByName = std::map<std::string, Value>;

template <class Value>
std::optional<Value> setting_for(const ByName<Value>& settings, const std::string& name) {
  auto found = settings.find(name);
  if (found == settings.end()) found = settings.find("");
  return found == settings.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tinforge
