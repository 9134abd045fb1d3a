#include "cli/common/shapes.hpp"

#include <charconv>

#include "base/error.hpp"
#include "base/tensor.hpp"
#include "cli/common/dialect.hpp"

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

std::optional<Ints> parse_sizes(std::string_view text, bool allows_open) {
  const std::string_view inner = unwrapped(text, {"[]", "()"});
  const bool has_brackets = inner.size() != trimmed(text).size();
  Ints sizes;
  for (std::string_view rest = inner == "scalar" ? "" : inner; !rest.empty();) {
    const std::size_t length = std::min(rest.find_first_of(has_brackets ? "," : "xX"), rest.size());
    const std::string_view item = trimmed(rest.substr(0, length));
    std::int64_t& size = sizes.emplace_back(-1);
    const auto [end, error] = std::from_chars(item.begin(), item.end(), size);
    const bool is_name = has_brackets && !item.empty() && error == std::errc::invalid_argument;
    if (!is_name && (error != std::errc() || end != item.end())) return std::nullopt;
    if (size < (allows_open ? -1 : 0) || (!has_brackets && length + 1 == rest.size()))
      return std::nullopt;
    rest = trimmed(rest.substr(std::min(length + 1, rest.size())));
  }
  return sizes;
}

// A name may hold colons and commas, so an entry ends at the first comma that follows a shape.
void parse_word(std::string_view word, bool allows_open, ShapeMap& shapes) {
  for (std::size_t end = word.find(',');; end = word.find(',', end + 1)) {
    const std::string_view entry = word.substr(0, end);
    const std::size_t colon = entry.rfind(':');
    const auto sizes = colon == std::string_view::npos
                           ? std::nullopt
                           : parse_sizes(entry.substr(colon + 1), allows_open);
    if (sizes) {
      const std::string name(unwrapped(entry.substr(0, colon), {"''", "\"\""}));
      if (!shapes.emplace(name, *sizes).second) fail<UsageError>("'{}' is given twice", name);
      if (end != std::string_view::npos) parse_word(word.substr(end + 1), allows_open, shapes);
      return;
    }
    if (end == std::string_view::npos) {
      fail<UsageError>("'{}' is not a name and a shape, such as x:[1,3,224,224] or x:1x3x224x224",
                       word);
    }
  }
}

}  // namespace

ShapeMap parse_shapes(const Words& words, bool allows_open_sizes) {
  ShapeMap shapes;
  for (const std::string& word : words) parse_word(word, allows_open_sizes, shapes);
  return shapes;
}

void add_shapes_flag(Command command, const std::string& name, const std::string& help,
                     ShapeMap& shapes) {
  const bool allows_open = command.dialect().defaults.forgives_inputs;
  command.list(name, "SHAPE", help, [&shapes, allows_open](const Words& words) {
    for (const auto& [input, shape] : parse_shapes(words, allows_open)) shapes[input] = shape;
  });
}

}  // namespace tinforge
