#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tinforge/cache.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// CacheOptions with the environment and the defaults filled in.
struct CacheSettings {
  std::string directory;  ///< Absolute; empty if there is no home folder to put it in.
  CacheMode mode;
  EvictionPolicy policy;
  std::uint64_t max_bytes;
  double cleaning_factor;
};

/// In the order of their enumerations.
inline constexpr std::initializer_list<std::string_view> kCacheModeNames{
    "use", "off", "force_rebuild", "never_build"};
inline constexpr std::initializer_list<std::string_view> kEvictionPolicyNames{"never", "version",
                                                                              "lru", "fifo"};

/// These throw InputError for a value that is not valid.
CacheSettings resolve(const CacheOptions& options);
CacheMode parse_cache_mode(std::string_view text);
EvictionPolicy parse_eviction_policy(std::string_view text);
/// "1024", "1.5GiB" or "200M". Units are powers of 1,024, in any case.
std::uint64_t parse_byte_count(std::string_view text);

std::string_view format_as(CacheStatus status);
/// "12.5 MiB".
std::string describe_bytes(std::uint64_t bytes);

}  // namespace tinforge

#pragma GCC visibility pop
