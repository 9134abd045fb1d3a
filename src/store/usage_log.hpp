#pragma once

#include <optional>
#include <vector>

#include "store/settings.hpp"
#include "store/store.hpp"

// A large store keeps a log of its last scan and of the writes since, so that a build need not list
// its files. The log is only a hint: whenever it is missing or doubtful, the store is scanned.
namespace tinforge {

struct Usage {
  /// Removals are not logged, so the store may hold less.
  std::uint64_t bytes;
  /// Whether the scan was this release's under this policy, and few writes have followed it.
  bool is_fresh;
  /// The last used or written come last.
  std::vector<ItemId> recent_engines;
};

std::optional<Usage> read_usage(const Store& store, EvictionPolicy policy);
void log_write(const Store& store, const ItemId& id, std::uint64_t bytes);
/// Starts the log anew, or removes it if the items are few. The least recently used come first.
void log_scan(const Store& store, const std::vector<StoredFile>& items, EvictionPolicy policy);
void remove_usage_log(const Store& store);

}  // namespace tinforge
