#include "tools/plugins/config.hpp"

#include <fmt/ranges.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>
#include <variant>

#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostBytes = 64 << 20;
constexpr int kMostDocuments = 10'000;
constexpr int kMostDepth = 64;
// Aliases can make a short file stand for any number.
constexpr std::int64_t kMostValues = 2'000'000;

[[noreturn]] void refuse(const YAML::Mark& place, std::string_view reason) {
  fail<FileError>("line {}: {}", place.line + 1, reason);
}

// The library finds endless empty documents at a stray comma, so a pass of its own counts them.
class Limits final : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& place) override {
    if (++documents_ > kMostDocuments) {
      refuse(place, fmt::format("it is not YAML, or has more than {} documents", kMostDocuments));
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark& place, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {
    enter(place);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapStart(const YAML::Mark& place, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {
    enter(place);
  }
  void OnMapEnd() override { --depth_; }

 private:
  void enter(const YAML::Mark& place) {
    if (++depth_ > kMostDepth) {
      refuse(place, fmt::format("it is nested more than {} levels deep", kMostDepth));
    }
  }

  int documents_ = 0;
  int depth_ = 0;
};

template <class Number>
std::optional<Number> number_in(const YAML::Node& node, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (end != text.end()) return std::nullopt;
  if (error != std::errc()) refuse(node.Mark(), fmt::format("{} is out of range", text));
  return number;
}

// As Python reads it: quotes make any scalar a text, and so are "inf" and "y" without them.
std::variant<std::int64_t, double, std::string> typed(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!" || node.Tag() == "tag:yaml.org,2002:str" || text.empty()) return text;
  if (node.Tag() != "?") refuse(node.Mark(), fmt::format("the tag {} is unknown", node.Tag()));
  if (bool truth = false; text.size() > 1 && YAML::convert<bool>::decode(node, truth)) {
    return std::int64_t{truth};
  }
  const std::string_view digits = std::string_view(text).substr(text[0] == '+' ? 1 : 0);
  if (digits.find_first_of("0123456789") == std::string_view::npos) {
    if (double special = 0; YAML::convert<double>::decode(node, special)) return special;
    return text;
  }
  if (const auto integer = number_in<std::int64_t>(node, digits)) return *integer;
  if (const auto real = number_in<double>(node, digits)) return *real;
  return text;
}

class ConfigReader {
 public:
  PluginMatches plugin_in(const YAML::Node& document) {
    check_keys(document, {"name", "op", "instances"});
    PluginMatches plugin{text_in(member(document, "name"))};
    const std::string op = text_in(member(document, "op"));
    if (op.empty()) refuse(document.Mark(), "the op is empty");
    for (const YAML::Node& instance : list_in(member(document, "instances"))) {
      check_keys(instance, {"inputs", "outputs", "attributes"});
      plugin.instances.push_back({.op = op,
                                  .inputs = names_in(member(instance, "inputs")),
                                  .outputs = names_in(member(instance, "outputs")),
                                  .attributes = attributes_in(instance["attributes"])});
      if (plugin.instances.back().outputs.empty()) refuse(instance.Mark(), "it has no output");
    }
    return plugin;
  }

 private:
  // With no `known` keys, any are allowed.
  void check_keys(const YAML::Node& map, const std::set<std::string>& known) {
    if (!map.IsMap()) refuse(map.Mark(), "expected keys with values");
    std::set<std::string> seen;
    for (const auto& pair : map) {
      const std::string key = text_in(pair.first);
      if (!seen.insert(key).second) {
        refuse(pair.first.Mark(), fmt::format("'{}' appears twice", key));
      }
      if (!known.empty() && !known.contains(key)) {
        refuse(pair.first.Mark(),
               fmt::format("'{}' is not one of {}", key, fmt::join(known, ", ")));
      }
    }
  }

  static YAML::Node member(const YAML::Node& map, const char* key) {
    if (!map[key]) refuse(map.Mark(), fmt::format("'{}' is missing", key));
    return map[key];
  }

  static YAML::Node list_in(const YAML::Node& node) {
    if (!node.IsSequence()) refuse(node.Mark(), "expected a list");
    return node;
  }

  std::string text_in(const YAML::Node& node) {
    if (!node.IsScalar()) refuse(node.Mark(), "expected a number or a text");
    values_ += 1 + std::ssize(node.Scalar()) / 64;
    if (values_ > kMostValues) fail<FileError>("it has more than {} values", kMostValues);
    return node.Scalar();
  }

  edit::Names names_in(const YAML::Node& node) {
    edit::Names names;
    for (const YAML::Node& name : list_in(node)) names.push_back(text_in(name));
    return names;
  }

  void add_item(const YAML::Node& item, edit::Attribute& attribute) {
    text_in(item);
    const auto value = typed(item);
    if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      attribute.integers.push_back(*integer);
      attribute.floats.push_back(static_cast<float>(*integer));
    } else if (const auto* real = std::get_if<double>(&value)) {
      attribute.floats.push_back(static_cast<float>(*real));
    } else {
      attribute.strings.push_back(item.Scalar());
    }
    if (!attribute.strings.empty() && !attribute.floats.empty()) {
      refuse(item.Mark(), fmt::format("'{}' holds both numbers and texts", attribute.name));
    }
  }

  std::vector<edit::Attribute> attributes_in(const YAML::Node& map) {
    std::vector<edit::Attribute> attributes;
    if (!map || map.IsNull()) return attributes;
    check_keys(map, {});
    for (const auto& pair : map) {
      edit::Attribute attribute{pair.first.Scalar(), pair.second.IsSequence()};
      if (!attribute.is_list) add_item(pair.second, attribute);
      for (std::size_t i = 0; i < pair.second.size(); ++i) add_item(pair.second[i], attribute);
      if (attribute.integers.size() == attribute.floats.size()) {
        attribute.floats.clear();
      } else {
        attribute.integers.clear();
      }
      attributes.push_back(std::move(attribute));
    }
    return attributes;
  }

  std::int64_t values_ = 0;
};

}  // namespace

std::vector<PluginMatches> parse_plugin_config(const std::string& text) {
  if (text.size() > kMostBytes) fail<FileError>("it is larger than {} MiB", kMostBytes >> 20);
  try {
    std::istringstream stream(text);
    Limits limits;
    for (YAML::Parser parser(stream); parser.HandleNextDocument(limits);) continue;
    ConfigReader reader;
    std::vector<PluginMatches> plugins;
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) plugins.push_back(reader.plugin_in(document));
    }
    return plugins;
  } catch (const YAML::Exception& error) {
    refuse(error.mark, error.msg);
  }
}

}  // namespace tinforge
