#include "store/eviction.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <numeric>
#include <tuple>

#include "base/error.hpp"
#include "store/usage_log.hpp"

namespace tinforge {
namespace {

// A file that cannot be read counts as the oldest, and as no release's.
Item label_of(const Store& store, const StoredFile& file) {
  try {
    return store.read_label(file.id).value_or(Item{});
  } catch (const FileError&) {
    return {};
  }
}

void sort_by_creation(const Store& store, std::vector<StoredFile>& files) {
  std::map<std::string, std::int64_t> created;
  for (const StoredFile& file : files) created[file.path] = label_of(store, file).created_ns;
  std::ranges::stable_sort(files, {}, [&](const StoredFile& file) { return created[file.path]; });
}

bool is_over_cap(std::uint64_t bytes, const CacheSettings& settings) {
  const bool has_cap =
      settings.policy == EvictionPolicy::lru || settings.policy == EvictionPolicy::fifo;
  return has_cap && bytes > settings.max_bytes && settings.cleaning_factor != 0;
}

std::vector<StoredFile> victims_of(const Store& store, std::vector<StoredFile> files,
                                   const CacheSettings& settings) {
  if (settings.policy == EvictionPolicy::version) {
    std::erase_if(files, [&](const StoredFile& file) {
      return label_of(store, file).release == TINFORGE_VERSION;
    });
    return files;
  }
  if (!is_over_cap(total_bytes(files), settings)) return {};
  if (settings.policy == EvictionPolicy::fifo) sort_by_creation(store, files);
  const auto share =
      static_cast<std::size_t>(settings.cleaning_factor * static_cast<double>(files.size()));
  files.resize(std::max(share, count_to_fit(files, settings.max_bytes)));
  return files;
}

}  // namespace

std::vector<StoredFile> items_by_use(const Store& store) {
  std::vector<StoredFile> files = store.scan();
  std::erase_if(files, [](const StoredFile& file) { return file.is_working_file; });
  std::ranges::sort(files, {},
                    [](const StoredFile& file) { return std::tie(file.used_ns, file.path); });
  return files;
}

std::uint64_t total_bytes(const std::vector<StoredFile>& files) {
  return std::transform_reduce(files.begin(), files.end(), std::uint64_t{0}, std::plus(),
                               [](const StoredFile& file) { return file.bytes; });
}

std::size_t count_to_fit(const std::vector<StoredFile>& files, std::uint64_t max_bytes) {
  std::size_t count = 0;
  for (std::uint64_t left = total_bytes(files); left > max_bytes; ++count) {
    left -= files[count].bytes;
  }
  return count;
}

Removal remove_files(const std::vector<StoredFile>& files) {
  Removal removal;
  for (const StoredFile& file : files) {
    if (unlink(file.path.c_str()) == 0 || errno == ENOENT) {
      removal.removed.push_back(file);
    } else {
      removal.failures.push_back(
          fmt::format("cannot remove '{}': {}", file.path, std::strerror(errno)));
    }
  }
  return removal;
}

void remove_debris(const Store& store) {
  remove_usage_log(store);
  for (const StoredFile& file : store.scan()) {
    if (!file.is_working_file) continue;
    try {
      // Letting go of a lock removes its file.
      std::ignore = ItemLock::try_lock(file.path, false);
    } catch (const FileError&) {
      // Its owner has just finished with it.
    }
  }
}

Removal evict(const Store& store, const CacheSettings& settings) {
  const std::optional<Usage> usage = read_usage(store, settings.policy);
  if (usage && usage->is_fresh && !is_over_cap(usage->bytes, settings)) return {};
  remove_debris(store);
  const std::vector<StoredFile> files = items_by_use(store);
  Removal removal = remove_files(victims_of(store, files, settings));
  log_scan(store, removal.removed.empty() ? files : items_by_use(store), settings.policy);
  return removal;
}

}  // namespace tinforge
