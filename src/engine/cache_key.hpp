#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "frontend/source.hpp"
#include "jit/settings.hpp"
#include "store/cache.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// All that an engine depends on, by name. Their digest is its key in the cache.
using CacheKey = std::map<std::string, std::string>;

/// What a cache entry says of itself. Only the first member is part of its key.
struct EntryLabel {
  CacheKey cache_key;
  std::string model;  ///< The model's path, or its name.
  std::string device;
  std::vector<std::string> weight_paths;
  std::optional<std::uint64_t> workspace_limit;
};

/// The device, the build, and the options that are keyed by their values.
CacheKey cache_key_of(const BuildSettings& settings, const Backend& backend,
                      const EngineOptions& options = {});
/// Tells apart the NVRTCs that compile for a GPU. A hit needs none, so where none is installed it
/// is the one that the cache was last told of. It is empty for other devices.
std::string compiler_in_keys(const Backend& backend, const CacheSettings& cache);
void remember_compiler(const Backend& backend, Cache& cache);
ItemId entry_id(const CacheKey& cache_key);

std::string serialize_label(const EntryLabel& label);
/// Throws FileError.
EntryLabel parse_label(std::string_view text);

/// Says what differs from the most alike of the store's recent entries.
std::string explain_miss(const Store& store, const EntryLabel& wanted);

}  // namespace tinforge

#pragma GCC visibility pop
