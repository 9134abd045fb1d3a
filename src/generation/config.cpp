#include "generation/config.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace tinforge::generation {
namespace {

constexpr std::uint64_t kLargestSize = std::uint64_t{1} << 40;

bool is_whole(const Json& json) {
  return json.is_number_unsigned() && json.get<std::uint64_t>() <= kLargestSize;
}

}  // namespace

Config Config::read(const std::filesystem::path& path) {
  const Tensor file = map_file(path);
  const std::string place = fmt::format("'{}'", path.string());
  Json json = while_reading("cannot read " + place, [&] {
    refuse_lfs_pointer(bytes_of(file));
    return parse_json(decoded_text(bytes_of(file)));
  });
  if (!json.is_object()) fail<FileError>("cannot read {}: it holds no JSON object", place);
  return {std::move(json), place};
}

const Json* Config::find(const std::string& key) const {
  const auto found = json_.find(key);
  return found == json_.end() || found->is_null() ? nullptr : &*found;
}

template <class Value>
Value Config::get(const std::string& key, std::optional<Value> otherwise, std::string_view wanted,
                  bool (*suits)(const Json&)) const {
  const Json* found = find(key);
  if (found == nullptr) {
    if (!otherwise) fail<ModelError>("{} lacks '{}'", place_, key);
    return *otherwise;
  }
  if (!suits(*found))
    fail<ModelError>("'{}' of {} must be {}, not {:.100}", key, place_, wanted, to_text(*found));
  return found->get<Value>();
}

std::int64_t Config::size(const std::string& key, std::optional<std::int64_t> otherwise) const {
  return get(key, otherwise, "a whole number from 1 to 2^40",
             [](const Json& json) { return is_whole(json) && json != 0; });
}

std::int64_t Config::whole(const std::string& key, std::optional<std::int64_t> otherwise) const {
  return get(key, otherwise, "a whole number from 0 to 2^40", is_whole);
}

double Config::number(const std::string& key, std::optional<double> otherwise) const {
  return get(key, otherwise, "a number", [](const Json& json) { return json.is_number(); });
}

bool Config::flag(const std::string& key, bool otherwise) const {
  return get<bool>(key, otherwise, "true or false",
                   [](const Json& json) { return json.is_boolean(); });
}

std::string Config::text(const std::string& key, std::optional<std::string> otherwise) const {
  return get(key, std::move(otherwise), "text", [](const Json& json) { return json.is_string(); });
}

Tokens Config::tokens(const std::string& key) const {
  if (has(key) && !find(key)->is_array()) return {whole(key)};
  return get<Tokens>(key, Tokens(), "a list of tokens",
                     [](const Json& json) { return std::ranges::all_of(json, is_whole); });
}

std::vector<std::string> Config::texts(const std::string& key) const {
  using Texts = std::vector<std::string>;
  return get<Texts>(key, Texts(), "a list of texts", [](const Json& json) {
    return json.is_array() && std::ranges::all_of(json, &Json::is_string);
  });
}

Config Config::section(const std::string& key) const {
  const Json* found = find(key);
  if (found != nullptr && !found->is_object())
    fail<ModelError>("'{}' of {} must be an object, not {:.100}", key, place_, to_text(*found));
  return {found != nullptr ? *found : Json::object(), fmt::format("'{}' of {}", key, place_)};
}

}  // namespace tinforge::generation
