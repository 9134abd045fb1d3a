#include "store/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::uint64_t kDefaultCap = std::uint64_t{1} << 30;
constexpr double kDefaultCleaningFactor = 0.25;
constexpr std::array<std::string_view, 5> kUnits{"B", "KiB", "MiB", "GiB", "TiB"};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

template <class Value>
Value setting(const std::optional<Value>& given, const char* name, Value (*parse)(std::string_view),
              Value otherwise) {
  if (given) return *given;
  try {
    return variable(name).empty() ? otherwise : parse(variable(name));
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", name, error.what());
  }
}

template <class Enum>
Enum parse_choice(std::string_view text, std::initializer_list<std::string_view> names) {
  std::string word(text);
  std::ranges::replace(word, '-', '_');
  const auto* found = std::ranges::find(names, word);
  if (found == names.end())
    fail<InputError>("'{}' is not one of {}", text, fmt::join(names.begin(), names.end(), ", "));
  return static_cast<Enum>(found - names.begin());
}

double parse_number(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) fail<InputError>("'{}' is not a number", text);
  return number;
}

std::filesystem::path default_directory() {
  if (!variable("TINFORGE_CACHE_DIR").empty()) return variable("TINFORGE_CACHE_DIR");
  const std::filesystem::path caches = variable("XDG_CACHE_HOME");
  if (caches.is_absolute()) return caches / "tinforge";
  const std::filesystem::path home = variable("HOME");
  return home.empty() ? home : home / ".cache/tinforge";
}

}  // namespace

CacheSettings resolve(const CacheOptions& options) {
  const std::filesystem::path directory =
      options.directory.empty() ? default_directory() : std::filesystem::path(options.directory);
  CacheSettings settings{
      directory.empty() ? directory : std::filesystem::absolute(directory),
      setting(options.mode, "TINFORGE_CACHE_MODE", parse_cache_mode, CacheMode::use),
      setting(options.policy, "TINFORGE_CACHE_POLICY", parse_eviction_policy, EvictionPolicy::lru),
      setting(options.max_bytes, "TINFORGE_CACHE_MAX_SIZE", parse_byte_count, kDefaultCap),
      setting(options.cleaning_factor, "TINFORGE_CACHE_CLEANING_FACTOR", parse_number,
              kDefaultCleaningFactor)};
  if (!(settings.cleaning_factor >= 0 && settings.cleaning_factor <= 1)) {
    fail<InputError>("the cache's cleaning factor must be from 0 to 1, not {}",
                     settings.cleaning_factor);
  }
  return settings;
}

CacheMode parse_cache_mode(std::string_view text) {
  return parse_choice<CacheMode>(text, kCacheModeNames);
}

EvictionPolicy parse_eviction_policy(std::string_view text) {
  return parse_choice<EvictionPolicy>(text, kEvictionPolicyNames);
}

std::uint64_t parse_byte_count(std::string_view text) {
  double count = -1;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  std::string unit;
  for (const unsigned char letter : std::string_view(end, text.end())) {
    if (letter != ' ') unit += static_cast<char>(std::toupper(letter));
  }
  for (std::size_t power = 0; power < kUnits.size(); ++power, count *= 1024) {
    const std::string prefix(kUnits[power].substr(0, power == 0 ? 0 : 1));
    const bool matches = unit == prefix || unit == prefix + "B" || unit == prefix + "IB";
    if (matches && count >= 0 && count < 0x1p63) return static_cast<std::uint64_t>(count);
  }
  fail<InputError>("'{}' is not a size such as 4096, 200MiB or 1.5GiB", text);
}

std::string_view format_as(CacheStatus status) {
  return status == CacheStatus::hit ? "hit" : status == CacheStatus::miss ? "miss" : "off";
}

std::string describe_bytes(std::uint64_t bytes) {
  auto count = static_cast<double>(bytes);
  std::size_t power = 0;
  for (; count >= 1024 && power + 1 < kUnits.size(); ++power) count /= 1024;
  return fmt::format("{:.{}f} {}", count, power == 0 ? 0 : 1, kUnits[power]);
}

}  // namespace tinforge
