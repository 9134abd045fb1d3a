#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "formats/json.hpp"
#include "tinforge/generation.hpp"

namespace tinforge::generation {

/// An object in one of a model's JSON files. A null counts as missing, and a value that is missing
/// with no default, or of the wrong kind, throws ModelError with its name and the file's.
class Config {
 public:
  /// Throws FileError.
  static Config read(const std::filesystem::path& path);

  bool has(const std::string& key) const { return find(key) != nullptr; }
  /// Whether it is written as null.
  bool is_null(const std::string& key) const { return json_.contains(key) && !has(key); }
  /// From 1 to 2^40.
  std::int64_t size(const std::string& key, std::optional<std::int64_t> otherwise = {}) const;
  /// From 0 to 2^40.
  std::int64_t whole(const std::string& key, std::optional<std::int64_t> otherwise = {}) const;
  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  bool flag(const std::string& key, bool otherwise) const;
  std::string text(const std::string& key, std::optional<std::string> otherwise = {}) const;
  /// Each of these is empty if it is missing. One token stands for a list of it.
  Tokens tokens(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  Config section(const std::string& key) const;

 private:
  Config(Json json, std::string place) : json_(std::move(json)), place_(std::move(place)) {}
  const Json* find(const std::string& key) const;
  template <class Value>
  Value get(const std::string& key, std::optional<Value> otherwise, std::string_view wanted,
            bool (*suits)(const Json&)) const;

  Json json_;
  std::string place_;
};

}  // namespace tinforge::generation
