#pragma once

#include <optional>
#include <string>

#include "engine/cache_key.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

/// What the cache holds of an engine.
struct CacheEntry {
  TuningEntries choices;
  Widenings widenings;
  Errors errors;
  /// As EngineCore::compiled.
  std::string compiled;
  /// The limit that it was built under.
  std::optional<std::uint64_t> workspace_limit;
};

struct Lookup {
  std::optional<CacheEntry> entry;
  CacheReport report;
  /// After a miss, it keeps other processes waiting for this one's build.
  std::optional<ItemLock> lock;
};

/// Waits if another process is building the entry. Throws on a miss in the never-build mode.
Lookup look_up(Cache& cache, const EntryLabel& label, const Progress& progress);

/// Returns the entry's path, or nothing if the cache did not take it.
std::string store_entry(const EngineCore& engine, const EntryLabel& label);

}  // namespace tinforge
