#pragma once

#include <cstdint>
#include <optional>
#include <string>

#pragma GCC visibility push(default)

namespace tinforge {

enum class CacheMode : std::uint8_t {
  use,            ///< Take the entry if there is one; otherwise build and store it.
  off,            ///< Neither read nor write the cache.
  force_rebuild,  ///< Time and compile everything again. A failure keeps the old entry.
  never_build,    ///< Fail rather than time or compile anything.
};

enum class EvictionPolicy : std::uint8_t {
  never,
  version,  ///< Remove what other releases of Tinforge stored.
  lru,      ///< Above the cap, remove what has gone unused for longest.
  fifo,     ///< Above the cap, remove what was stored first.
};

/// What is left unset comes from the environment variable named, or else has the default.
struct CacheOptions {
  /// TINFORGE_CACHE_DIR; $XDG_CACHE_HOME/tinforge or ~/.cache/tinforge.
  std::string directory;
  /// TINFORGE_CACHE_MODE; use.
  std::optional<CacheMode> mode;
  /// TINFORGE_CACHE_POLICY; lru.
  std::optional<EvictionPolicy> policy;
  /// TINFORGE_CACHE_MAX_SIZE; 1 GiB.
  std::optional<std::uint64_t> max_bytes;
  /// The least share of its files that a cache above its cap loses; 0 removes none.
  /// TINFORGE_CACHE_CLEANING_FACTOR; 0.25.
  std::optional<double> cleaning_factor;
};

enum class CacheStatus : std::uint8_t { hit, miss, off };

/// What the cache did when an engine was opened.
struct CacheReport {
  CacheStatus status = CacheStatus::off;
  /// Unless it was a hit: why not, such as what differs from the nearest entry.
  std::string reason;
  /// The entry's file, if there is one.
  std::string path;
};

}  // namespace tinforge

#pragma GCC visibility pop
