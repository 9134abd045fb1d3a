#include "store/usage_log.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ranges>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/hash.hpp"
#include "store/eviction.hpp"

namespace tinforge {
namespace {

// Up to here, a scan takes about a millisecond.
constexpr std::size_t kMostItemsUnlogged = 128;
// A scan is due after one write for so many items, which keeps its cost for each write constant.
constexpr std::uint64_t kItemsPerWrite = 8;
constexpr std::size_t kMostRecentEngines = 64;
constexpr std::size_t kLongestLog = 64 << 20;

struct ScanRecord {
  std::uint64_t scanner;  ///< See `scanner_of`.
  std::uint64_t items;
  std::uint64_t bytes;
};

struct WriteRecord {
  std::uint64_t bytes;              ///< 0 for an engine that the scan found.
  std::array<char, 32> engine_key;  ///< Zeros for any other item.
};

std::string log_path(const Store& store) { return store.directory() + "/usage.tinforge"; }

// Writing must be possible too, or this user's writes would go uncounted.
Descriptor open_log(const Store& store) {
  return Descriptor(
      open(log_path(store).c_str(), O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

std::uint64_t scanner_of(EvictionPolicy policy) {
  return hash_combine(hash64(std::string_view(TINFORGE_VERSION)),
                      static_cast<std::uint64_t>(policy));
}

WriteRecord record_of(const ItemId& id, std::uint64_t bytes) {
  WriteRecord record{bytes, {}};
  if (id.kind == ItemKind::engine) id.key.copy(record.engine_key.data(), record.engine_key.size());
  return record;
}

}  // namespace

std::optional<Usage> read_usage(const Store& store, EvictionPolicy policy) {
  const Descriptor file = open_log(store);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0 || status.st_size > kLongestLog ||
      status.st_size % sizeof(WriteRecord) != sizeof(ScanRecord)) {
    return std::nullopt;
  }
  std::string content(status.st_size, '\0');
  if (read(file.get(), content.data(), content.size()) != std::ssize(content)) return std::nullopt;
  const auto scan = record_at<ScanRecord>(content);
  Usage usage{scan.bytes};
  std::uint64_t writes = 0;
  for (std::size_t end = content.size(); end > sizeof scan; end -= sizeof(WriteRecord)) {
    const auto record =
        record_at<WriteRecord>(std::string_view(content).substr(end - sizeof(WriteRecord)));
    usage.bytes += record.bytes;
    writes += record.bytes > 0 ? 1 : 0;
    if (record.engine_key[0] != 0 && usage.recent_engines.size() < kMostRecentEngines) {
      usage.recent_engines.push_back(
          {ItemKind::engine, {record.engine_key.begin(), record.engine_key.end()}});
    }
  }
  std::ranges::reverse(usage.recent_engines);
  usage.is_fresh = scan.scanner == scanner_of(policy) && writes < scan.items / kItemsPerWrite;
  return usage;
}

void log_write(const Store& store, const ItemId& id, std::uint64_t bytes) {
  const Descriptor file = open_log(store);
  const WriteRecord record = record_of(id, bytes);
  if (!file && errno == ENOENT) return;
  if (!file || write(file.get(), &record, sizeof record) != sizeof record) remove_usage_log(store);
}

void log_scan(const Store& store, const std::vector<StoredFile>& items, EvictionPolicy policy) {
  remove_usage_log(store);
  if (items.size() <= kMostItemsUnlogged) return;
  std::string engines;
  for (const StoredFile& item : std::views::reverse(items)) {
    if (item.id.kind == ItemKind::engine &&
        engines.size() < kMostRecentEngines * sizeof(WriteRecord))
      engines.insert(0, bytes_of(record_of(item.id, 0)));
  }
  AtomicFile file(log_path(store));
  file.write(bytes_of(ScanRecord{scanner_of(policy), items.size(), total_bytes(items)}));
  file.write(engines);
  file.commit(Durability::unsynced);
}

void remove_usage_log(const Store& store) { unlink(log_path(store).c_str()); }

}  // namespace tinforge
