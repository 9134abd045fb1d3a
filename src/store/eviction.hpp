#pragma once

#include <string>
#include <vector>

#include "store/settings.hpp"
#include "store/store.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Removal {
  std::vector<StoredFile> removed;
  std::vector<std::string> failures;  ///< A message for each file that had to stay.
};

/// The store's items, least recently used first.
std::vector<StoredFile> items_by_use(const Store& store);
std::uint64_t total_bytes(const std::vector<StoredFile>& files);
/// How many of `files`, from the first, must go for the rest to fit in `max_bytes`.
std::size_t count_to_fit(const std::vector<StoredFile>& files, std::uint64_t max_bytes);

Removal remove_files(const std::vector<StoredFile>& files);
/// Removes the locks and unfinished writes of processes that have died, and the usage log.
void remove_debris(const Store& store);

/// Applies the policy. It is safe while other processes read and write.
Removal evict(const Store& store, const CacheSettings& settings);

}  // namespace tinforge

#pragma GCC visibility pop
