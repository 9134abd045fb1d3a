#include "cli/common/named_values.hpp"

#include <cmath>
#include <cstdlib>

#include "base/error.hpp"

namespace tinforge {

std::pair<std::string, std::string> split_named(const std::string& word) {
  const std::size_t colon = word.rfind(':');
  if (colon == std::string::npos) return {"", word};
  return {word.substr(0, colon), word.substr(colon + 1)};
}

double parse_number(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const bool has_more = text.find_first_not_of(' ', end - text.c_str()) != std::string::npos;
  if (end == text.c_str() || has_more || std::isnan(number)) {
    fail<UsageError>("'{}' is not a number", text);
  }
  return number;
}

}  // namespace tinforge
