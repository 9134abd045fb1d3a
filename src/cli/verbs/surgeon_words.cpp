#include "cli/verbs/surgeon_words.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"
#include "frontend/onnx/edit/constants.hpp"

namespace tinforge {
namespace {

using Parts = std::vector<std::string_view>;

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

bool is_wrapped(std::string_view text, std::string_view openers, std::string_view closers) {
  if (text.size() < 2) return false;
  const std::size_t kind = openers.find(text.front());
  return kind != std::string_view::npos && text.back() == closers[kind];
}

bool is_list(std::string_view text) { return is_wrapped(text, "[(", "])"); }

std::string unquoted(std::string_view text) {
  return std::string(is_wrapped(text, "'\"", "'\"") ? text.substr(1, text.size() - 2) : text);
}

Parts items_of(std::string_view list) {
  Parts items = split(list.substr(1, list.size() - 2), ',');
  for (std::string_view& item : items) item = trimmed(item);
  if (items.back().empty()) items.pop_back();
  return items;
}

edit::Dimensions parse_dimensions(std::string_view text) {
  edit::Dimensions sizes;
  for (const std::string_view item : is_list(text) ? items_of(text) : split(text, 'x')) {
    const std::optional<std::int64_t> size = number_in<std::int64_t>(item);
    if (item.empty() || size.value_or(0) < -1 ||
        (!size && (!is_list(text) || number_in<double>(item)))) {
      fail("'{}' is not a shape, such as [1,3,224,224], [batch,3] or auto", text);
    }
    sizes.push_back(size ? Dimension(*size) : Dimension(unquoted(item)));
  }
  return sizes;
}

std::optional<int> parse_code(std::string_view name) {
  if (name == "auto") return edit::kUnknown;
  const std::optional<DataType> type = parse_data_type(name);
  return type ? std::optional(edit::code_of(*type)) : std::nullopt;
}

}  // namespace

edit::Declaration parse_declaration(const std::string& word, bool has_shape) {
  const std::size_t last = word.rfind(':');
  const std::optional<int> code =
      last == std::string::npos ? std::nullopt : parse_code(word.substr(last + 1));
  if (!code) return {word};
  const std::string rest = word.substr(0, last);
  if (!has_shape) return {unquoted(rest), {*code}};
  // A size's name may hold a colon.
  const std::size_t end =
      rest.rfind(':', rest.ends_with(']') ? rest.rfind('[') : std::string::npos);
  if (end == std::string::npos)
    fail("'{}' is not NAME:SHAPE:TYPE, such as x:[1,3]:float32 or x:auto:auto", word);
  const std::string shape = rest.substr(end + 1);
  return {unquoted(rest.substr(0, end)),
          {*code, shape == "auto" ? std::nullopt : std::optional(parse_dimensions(shape))}};
}

std::optional<std::pair<std::string, edit::Dimensions>> parse_open_shape(const std::string& word) {
  const std::size_t colon = word.rfind(":[");
  if (colon == std::string::npos || !word.ends_with(']')) return std::nullopt;
  const edit::Dimensions sizes = parse_dimensions(word.substr(colon + 1));
  if (edit::fixed_shape({.shape = sizes})) return std::nullopt;
  return std::pair(unquoted(word.substr(0, colon)), sizes);
}

edit::Attribute parse_attribute(const std::string& word) {
  const std::size_t equals = word.find('=');
  if (equals == 0 || equals == std::string::npos) fail("'{}' is not NAME=VALUE", word);
  const std::string_view value = std::string_view(word).substr(equals + 1);
  edit::Attribute attribute{word.substr(0, equals), is_list(value)};
  const Parts items = attribute.is_list ? items_of(value) : Parts{value};
  const bool are_integers = std::ranges::all_of(
      items, [](auto item) { return number_in<std::int64_t>(item).has_value(); });
  const bool are_numbers =
      std::ranges::all_of(items, [](auto item) { return number_in<float>(item).has_value(); });
  for (const std::string_view item : items) {
    if (are_integers) {
      attribute.integers.push_back(*number_in<std::int64_t>(item));
    } else if (are_numbers) {
      attribute.floats.push_back(*number_in<float>(item));
    } else {
      attribute.strings.push_back(unquoted(item));
    }
  }
  return attribute;
}

}  // namespace tinforge
