#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/cache_key.hpp"
#include "store/eviction.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct ListedEntry {
  StoredFile file;
  std::int64_t created_ns = 0;
  std::string release;
  EntryLabel label;
  std::string fault;  ///< Why its label cannot be read, if so.
};

struct CacheListing {
  std::vector<ListedEntry> entries;  ///< The engines, most recently used first.
  std::vector<StoredFile> others;    ///< Kernels, timings and weight digests.
  std::uint64_t bytes = 0;           ///< Of them all.
};

/// Reads labels only.
CacheListing list_cache(const Store& store);

struct PruneOptions {
  std::optional<double> unused_for_days;
  std::optional<std::uint64_t> max_bytes;
  bool is_dry_run = false;
};

/// Removes the least recently used items until both limits hold.
Removal prune_cache(const Store& store, const PruneOptions& options);
Removal clear_cache(const Store& store);

struct Verification {
  std::size_t checked = 0;
  std::vector<std::string> faults;
};

/// Reads every item whole.
Verification verify_cache(const Store& store);

}  // namespace tinforge

#pragma GCC visibility pop
