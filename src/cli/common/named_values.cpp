#include "cli/common/named_values.hpp"

#include <cmath>
#include <cstdlib>

#include "base/error.hpp"

namespace tinforge {

std::pair<std::string, std::string> split_named(const std::string& word) {
  const std::size_t colon = word.rfind(':');
  const std::size_t start = colon == std::string::npos ? 0 : colon + 1;
  // Commas inside a range or a function's arguments are the value's own.
  const std::size_t comma = word.find(',', start);
  const bool is_old = comma < word.find_first_of("[(", start) && word.find('=', start) == word.npos;
  const std::size_t end = is_old ? comma : colon;
  if (end == std::string::npos) return {"", word};
  return {word.substr(0, end), word.substr(end + 1)};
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
