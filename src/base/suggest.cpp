#include "base/suggest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace tinforge {
namespace {

constexpr std::size_t kLongestCompared = 200;

// Case and separators do not count, so that "save-engine" is at no distance from "saveEngine".
std::string plain(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name.substr(0, kLongestCompared)) {
    if (letter != '-' && letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, const std::vector<std::string>& names,
                       std::string_view prefix) {
  const std::string wanted = plain(word);
  const auto distance = [&](const std::string& name) { return edit_distance(wanted, plain(name)); };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end() || 2 * distance(*nearest) > wanted.size() + 1) return "";
  return fmt::format("; did you mean '{}{}'?", prefix, *nearest);
}

}  // namespace tinforge
