// The mixed-precision policy: resolves the user's patterns and the guard's findings into how far
// each layer is kept from low precision.

#include "passes/precision/policy.hpp"

#include <algorithm>
#include <ranges>

namespace tinforge {

bool matches_pattern(std::string_view pattern, std::string_view name) {
  const std::size_t first_star = pattern.find('*');
  if (first_star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, first_star))) return false;
  name.remove_prefix(first_star);
  pattern.remove_prefix(first_star + 1);
  for (std::size_t star = 0; (star = pattern.find('*')) != std::string_view::npos;) {
    const std::size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

std::optional<DataType> PrecisionPolicy::request_for(const Sources& sources) const {
  std::optional<DataType> widest;
  for (const std::string& source : sources) {
    for (const auto& [pattern, type] : requests | std::views::reverse) {
      if (!matches_pattern(pattern, source)) continue;
      if (!widest || size_of(type) > size_of(*widest)) widest = type;
      break;
    }
  }
  return widest;
}

Widening PrecisionPolicy::widening_of(const Sources& sources) const {
  Widening widening = Widening::none;
  if (const std::optional<DataType> request = request_for(sources)) {
    if (size_of(*request) > 1)
      widening = is_half(*request) ? Widening::unquantized : Widening::whole;
    if (obeys_requests) return widening;
  }
  for (const std::string& source : sources) {
    const auto found = widenings.find(source);
    if (found != widenings.end()) widening = std::max(widening, found->second);
  }
  return widening;
}

}  // namespace tinforge
