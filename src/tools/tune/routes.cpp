#include "tools/tune/routes.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

// Blanks inside brackets do not end a term.
std::string_view take_term(std::string_view& rest) {
  std::size_t end = rest.find_first_of(" \t\r\n[");
  if (end != std::string_view::npos && rest[end] == '[') {
    end = rest.find_first_of(kBlanks, rest.find(']', end));
  }
  const std::string_view term = rest.substr(0, end);
  rest = trimmed(rest.substr(term.size()));
  return term;
}

std::vector<std::string> parse_list(const Knob& knob, std::string_view text) {
  if (text.find(']') == std::string_view::npos) fail<InputError>("its list has no ']'");
  if (text.rfind('[') != 0 || text.find(']') != text.size() - 1) {
    fail<InputError>("it has text outside the brackets");
  }
  const std::string_view inside = trimmed(text.substr(1, text.size() - 2));
  if (inside.empty()) fail<InputError>("its list is empty");
  if (inside.find("...") != std::string_view::npos) fail<InputError>("a list cannot hold '...'");
  if (knob.values.empty()) fail<InputError>("this knob is unbounded, so it takes one value");
  std::vector<std::string> values;
  for (const std::string_view part : split(inside, '|')) {
    const std::string_view value = trimmed(part);
    check_value(knob, value);
    if (std::ranges::count(values, value) > 0) fail<InputError>("it has '{}' twice", value);
    values.emplace_back(value);
  }
  return values;
}

RouteSpace::Term parse_term(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos) fail<InputError>("it is not -knob=value or -knob=[a|b]");
  const Knob& knob = knob_named(text.substr(0, equals));
  const std::string value(text.substr(equals + 1));
  if (value.find_first_of("[]") != std::string::npos) {
    return {knob.name, parse_list(knob, value), knob.default_value, true};
  }
  check_value(knob, value);
  return {knob.name, {value}, value};
}

}  // namespace

std::string to_string(const Route& route) {
  std::string text;
  for (const auto& [knob, value] : route) {
    text += fmt::format("{}-{}={}", text.empty() ? "" : " ", knob, value);
  }
  return text;
}

Knobs knobs_of(const Route& route) {
  Knobs knobs;
  for (const auto& [knob, value] : route) knobs[knob] = value;
  return knobs;
}

Route parse_route(std::string_view text) {
  if (trimmed(text).empty()) return {};
  const RouteSpace space(text);
  for (const RouteSpace::Term& term : space.terms()) {
    if (term.is_varied) fail<InputError>("a route has one value for '{}', not a list", term.knob);
  }
  return space.baseline();
}

std::string read_route_file(const std::string& path) {
  const Tensor file = map_file(path);
  if (file.bytes() > kLongestExpression) {
    fail<FileError>("'{}' is longer than the {} bytes that routes may take", path,
                    kLongestExpression);
  }
  const std::string text = decoded_text(bytes_of(file));
  std::vector<std::string_view> lines;
  for (const std::string_view line : lines_of(text)) {
    if (!trimmed(line).empty()) lines.push_back(trimmed(line));
  }
  return fmt::to_string(fmt::join(lines, " "));
}

RouteSpace::RouteSpace(std::string_view expression) {
  for (std::string_view rest = trimmed(expression); !rest.empty();) {
    const std::string_view text = take_term(rest);
    try {
      terms_.push_back(parse_term(text));
    } catch (const InputError& error) {
      fail<InputError>("in the route's term '{:.100}': {:.300}", text, error.what());
    }
  }
  if (terms_.empty()) fail<InputError>("the route names no knob");
}

Route RouteSpace::baseline() const {
  Route route;
  for (const Term& term : terms_) route.emplace_back(term.knob, term.baseline);
  return route;
}

bool RouteSpace::each_change(const Visitor& visit) const {
  if (!visit(baseline())) return false;
  for (std::size_t i = terms_.size(); i-- > 0;) {
    Route route = baseline();
    for (const std::string& value : terms_[i].values) {
      route[i].second = value;
      if (value != terms_[i].baseline && !visit(route)) return false;
    }
  }
  return true;
}

bool RouteSpace::each_combination(const Visitor& visit) const {
  std::vector<std::size_t> digits(terms_.size());
  Route route = baseline();
  while (true) {
    for (std::size_t i = 0; i < terms_.size(); ++i) route[i].second = terms_[i].values[digits[i]];
    if (!visit(route)) return false;
    std::size_t place = terms_.size();
    for (; place > 0 && ++digits[place - 1] == terms_[place - 1].values.size(); --place) {
      digits[place - 1] = 0;
    }
    if (place == 0) return true;
  }
}

double RouteSpace::count_changes() const {
  std::ptrdiff_t count = 1;
  for (const Term& term : terms_) {
    count += std::ssize(term.values) - std::ranges::count(term.values, term.baseline);
  }
  return static_cast<double>(count);
}

double RouteSpace::count_combinations() const {
  double count = 1;
  for (const Term& term : terms_) count *= static_cast<double>(term.values.size());
  return count;
}

RouteSpace RouteSpace::narrowed(const std::vector<bool>& is_kept) const {
  RouteSpace space = *this;
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    if (!is_kept[i]) space.terms_[i] = {terms_[i].knob, {terms_[i].baseline}, terms_[i].baseline};
  }
  return space;
}

std::string expression_of_all_knobs(const Knobs& fixed) {
  std::vector<std::string> terms;
  for (const Knob& knob : all_knobs()) {
    if (fixed.contains(knob.name)) {
      terms.push_back(fmt::format("-{}={}", knob.name, fixed.at(knob.name)));
    } else if (!knob.values.empty()) {
      terms.push_back(fmt::format("-{}=[{}]", knob.name, fmt::join(knob.values, "|")));
    }
  }
  return fmt::to_string(fmt::join(terms, " "));
}

}  // namespace tinforge
