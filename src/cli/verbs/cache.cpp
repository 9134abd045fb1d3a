#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <ctime>

#include "base/parallel.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "formats/json.hpp"
#include "tools/cache/cache_tools.hpp"

namespace tinforge {
namespace {

struct CacheFlags {
  CacheOptions cache;
  PruneOptions prune;
  bool prints_json = false;

  Store store() const {
    const std::string directory = resolve(cache).directory;
    if (directory.empty()) fail("neither HOME nor TINFORGE_CACHE_DIR is set; give --cache-dir");
    return Store(directory);
  }
};

std::string utc_time(std::int64_t since_epoch_ns) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time_t{since_epoch_ns / 1'000'000'000}));
}

Json to_json(const ListedEntry& entry) {
  Json item = {{"file", entry.file.path},
               {"status", entry.fault.empty() ? "ok" : "damaged"},
               {"size_bytes", entry.file.bytes},
               {"last_used", utc_time(entry.file.used_ns)}};
  if (!entry.fault.empty()) {
    item["reason"] = entry.fault;
    return item;
  }
  const EntryLabel& label = entry.label;
  item["created"] = utc_time(entry.created_ns);
  item["release"] = entry.release;
  item["model"] = label.model;
  item["device"] = label.device;
  item["conditions"] = label.cache_key;
  item["workspace_limit"] = label.workspace_limit ? Json(*label.workspace_limit) : Json();
  item["weight_paths"] = label.weight_paths;
  return item;
}

int list(const CacheFlags& flags) {
  const Store store = flags.store();
  CacheListing listing = list_cache(store);
  if (flags.prints_json) {
    // Each entry becomes text by itself: one object of them all takes far longer to make.
    std::string head = to_text({{"directory", store.directory()},
                                {"other_files", listing.others.size()},
                                {"other_size_bytes", total_bytes(listing.others)},
                                {"total_size_bytes", listing.bytes}});
    head.back() = ',';
    std::vector<std::string> entries(listing.entries.size());
    parallel_jobs(std::ssize(entries),
                  [&](std::int64_t i) { entries[i] = to_text(to_json(listing.entries[i])); });
    fmt::println(R"({}"entries":[{}]}})", head, fmt::join(entries, ","));
    return 0;
  }
  Table rows{{"key", "size", "last used", "device", "precision", "model", "shapes"}};
  for (auto& [file, created_ns, release, label, fault] : listing.entries) {
    rows.push_back({file.id.key.substr(0, 12), describe_bytes(file.bytes), utc_time(file.used_ns),
                    label.device, label.cache_key["precision"],
                    fault.empty() ? label.model : "(damaged)", label.cache_key["shapes"]});
  }
  if (!listing.entries.empty()) print_table(rows, "lr");
  print_table({{fmt::format("{} engines and {} kernels, timings and digests: {} in {}",
                            listing.entries.size(), listing.others.size(),
                            describe_bytes(listing.bytes), store.directory())}});
  return 0;
}

int report(const Removal& removal, const CacheFlags& flags) {
  const std::uint64_t bytes = total_bytes(removal.removed);
  const std::uint64_t remaining =
      total_bytes(items_by_use(flags.store())) - (flags.prune.is_dry_run ? bytes : 0);
  for (const std::string& failure : removal.failures) print_message("error", failure);
  Words paths;
  for (const StoredFile& file : removal.removed) paths.push_back(file.path);
  if (flags.prints_json) {
    fmt::println("{}", to_text({{"dry_run", flags.prune.is_dry_run},
                                {"removed", paths},
                                {"failed", removal.failures},
                                {"removed_size_bytes", bytes},
                                {"remaining_size_bytes", remaining}}));
  } else {
    if (flags.prune.is_dry_run) {
      for (const std::string& path : paths) print_table({{path}});
    }
    fmt::println("{} {} files ({}), leaving {}",
                 flags.prune.is_dry_run ? "would remove" : "removed", paths.size(),
                 describe_bytes(bytes), describe_bytes(remaining));
  }
  return removal.failures.empty() ? 0 : 1;
}

int prune(const CacheFlags& flags) {
  if (!flags.prune.unused_for_days && !flags.prune.max_bytes) {
    fail<UsageError>("prune needs --unused-for or --max-size");
  }
  return report(prune_cache(flags.store(), flags.prune), flags);
}

int clear(const CacheFlags& flags) { return report(clear_cache(flags.store()), flags); }

int verify(const CacheFlags& flags) {
  const Verification found = verify_cache(flags.store());
  if (flags.prints_json) {
    fmt::println("{}", to_text({{"checked", found.checked}, {"damaged", found.faults}}));
  } else {
    for (const std::string& fault : found.faults) print_table({{fault}});
    fmt::println("{} files checked, {} damaged{}", found.checked, found.faults.size(),
                 found.faults.empty() ? "" : "; each is made again when it is next needed");
  }
  return found.faults.empty() ? 0 : 1;
}

}  // namespace

void add_cache(Command root) {
  const auto flags = std::make_shared<CacheFlags>();
  Command cache = root.verb("cache", "List, prune, verify or clear the cache");
  const auto add = [&](const std::string& name, const std::string& help,
                       int (*action)(const CacheFlags&)) {
    Command command = cache.verb(name, help, [flags, action] { return action(*flags); });
    command.option("--cache-dir", "DIR", "[TINFORGE_CACHE_DIR, ~/.cache/tinforge]",
                   flags->cache.directory);
    command.flag("--json", flags->prints_json, "Print one JSON object");
    return command;
  };
  add("list", "Show the cached engines", list);
  Command pruning = add("prune", "Remove what has gone unused for longest", prune);
  pruning.option(
      "--unused-for", "DAYS", "Remove what has been unused for longer",
      [flags](const std::string& text) { flags->prune.unused_for_days = parse_amount(text); });
  pruning.option(
      "--max-size", "SIZE", "Remove until the rest fits, such as 200MiB",
      [flags](const std::string& text) { flags->prune.max_bytes = parse_byte_count(text); });
  pruning.flag("--dry-run", flags->prune.is_dry_run, "Only say what would be removed");
  add("verify", "Check every file's checksum", verify);
  add("clear", "Remove all of Tinforge's files, and no others", clear);
}

}  // namespace tinforge
