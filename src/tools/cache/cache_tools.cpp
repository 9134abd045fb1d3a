#include "tools/cache/cache_tools.hpp"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "base/parallel.hpp"

namespace tinforge {
namespace {

constexpr double kNanosecondsPerDay = 86400e9;

void read_label(const Store& store, ListedEntry& entry) {
  try {
    const std::optional<Item> item = store.read_label(entry.file.id);
    if (!item) throw FileError("it has just been removed");
    entry.created_ns = item->created_ns;
    entry.release = item->release;
    entry.label = parse_label(item->label);
  } catch (const FileError& error) {
    entry.fault = error.what();
  }
}

// Those of python/tinforge/_torch_cache.py.
std::vector<StoredFile> torch_exports(const Store& store) {
  std::vector<StoredFile> files;
  std::error_code missing;
  for (const auto& entry :
       std::filesystem::directory_iterator(store.directory() + "/torch", missing)) {
    const std::string name = entry.path().filename();
    const std::uintmax_t bytes = entry.file_size(missing);
    if (!missing && name.starts_with("export-") && name.ends_with(".zip"))
      files.push_back({.path = entry.path(), .bytes = bytes});
  }
  return files;
}

}  // namespace

CacheListing list_cache(const Store& store) {
  std::vector<StoredFile> files = items_by_use(store);
  CacheListing listing{.bytes = total_bytes(files)};
  for (StoredFile& file : files | std::views::reverse) {
    if (file.id.kind == ItemKind::engine) {
      listing.entries.push_back({std::move(file)});
    } else {
      listing.others.push_back(std::move(file));
    }
  }
  parallel_jobs(std::ssize(listing.entries),
                [&](std::int64_t i) { read_label(store, listing.entries[i]); });
  return listing;
}

Removal prune_cache(const Store& store, const PruneOptions& options) {
  std::vector<StoredFile> files = items_by_use(store);
  const auto now = static_cast<double>(now_ns());
  const std::size_t unused = std::ranges::count_if(files, [&](const StoredFile& file) {
    const double days = (now - static_cast<double>(file.used_ns)) / kNanosecondsPerDay;
    return options.unused_for_days && days > *options.unused_for_days;
  });
  files.resize(std::max(unused, count_to_fit(files, options.max_bytes.value_or(UINT64_MAX))));
  if (options.is_dry_run) return {files, {}};
  remove_debris(store);
  return remove_files(files);
}

Removal clear_cache(const Store& store) {
  remove_debris(store);
  std::vector<StoredFile> files = items_by_use(store);
  std::ranges::move(torch_exports(store), std::back_inserter(files));
  return remove_files(files);
}

Verification verify_cache(const Store& store) {
  Verification verification;
  for (const StoredFile& file : items_by_use(store)) {
    ++verification.checked;
    try {
      store.read(file.id);
    } catch (const FileError& error) {
      verification.faults.emplace_back(error.what());
    }
  }
  return verification;
}

}  // namespace tinforge
