#include "cli/common/shapes.hpp"

#include <charconv>

#include "base/error.hpp"
#include "base/tensor.hpp"

namespace tinforge {
namespace {

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::string_view unwrapped(std::string_view text, std::initializer_list<std::string_view> pairs) {
  text = trimmed(text);
  for (const std::string_view pair : pairs) {
    if (text.size() >= 2 && text.front() == pair[0] && text.back() == pair[1]) {
      return trimmed(text.substr(1, text.size() - 2));
    }
  }
  return text;
}

std::optional<Ints> parse_sizes(std::string_view text) {
  const std::string_view inner = unwrapped(text, {"[]", "()"});
  const std::string_view separators = inner.size() == trimmed(text).size() ? "xX" : ",";
  Ints sizes;
  for (std::string_view rest = inner == "scalar" ? "" : inner; !rest.empty();) {
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), sizes.emplace_back());
    rest = trimmed({end, rest.end()});
    if (error != std::errc() || sizes.back() < 0) return std::nullopt;
    if (rest.empty()) break;
    if (rest.find_first_of(separators) != 0 || (rest.size() == 1 && rest != ","))
      return std::nullopt;
    rest = trimmed(rest.substr(1));
  }
  return sizes;
}

// A name may hold colons and commas, so an entry ends at the first comma that follows a shape.
void parse_word(std::string_view word, ShapeMap& shapes) {
  for (std::size_t end = word.find(',');; end = word.find(',', end + 1)) {
    const std::string_view entry = word.substr(0, end);
    const std::size_t colon = entry.rfind(':');
    const auto sizes =
        colon == std::string_view::npos ? std::nullopt : parse_sizes(entry.substr(colon + 1));
    if (sizes) {
      const std::string name(unwrapped(entry.substr(0, colon), {"''", "\"\""}));
      if (!shapes.emplace(name, *sizes).second) fail<UsageError>("'{}' is given twice", name);
      if (end != std::string_view::npos) parse_word(word.substr(end + 1), shapes);
      return;
    }
    if (end == std::string_view::npos) {
      fail<UsageError>("'{}' is not a name and a shape, such as x:[1,3,224,224] or x:1x3x224x224",
                       word);
    }
  }
}

}  // namespace

ShapeMap parse_shapes(const Words& words) {
  ShapeMap shapes;
  for (const std::string& word : words) parse_word(word, shapes);
  return shapes;
}

}  // namespace tinforge
