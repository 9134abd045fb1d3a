#include "store/cache.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "base/tensor.hpp"
#include "store/eviction.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kPiece = 8 << 20;
// Reading a smaller file costs less than keeping a record of it.
constexpr std::size_t kLeastRememberedBytes = 1 << 20;

std::string digest_in_pieces(std::string_view bytes) {
  std::vector<std::string> digests(ceil_div(std::ssize(bytes), kPiece));
  parallel_jobs(std::ssize(digests), [&](std::int64_t i) {
    const std::string_view piece = bytes.substr(i * kPiece, kPiece);
    digests[i] = digest(piece);
    release_mapped_pages(piece.data(), piece.size());
  });
  return digest(fmt::to_string(fmt::join(digests, "")));
}

// A write within the same tick of the file system's clock would leave the stamp as it is.
bool has_settled(const FileStamp& stamp) {
  constexpr std::int64_t kSecond = 1'000'000'000;
  const bool counts_whole_seconds = stamp.changed_ns % kSecond == 0;
  return now_ns() - stamp.changed_ns > (counts_whole_seconds ? 2 * kSecond : kSecond / 50);
}

}  // namespace

Cache::Cache(CacheSettings settings, std::string build)
    : settings_(std::move(settings)), store_(settings_.directory), build_(std::move(build)) {
  if (settings_.directory.empty() && settings_.mode != CacheMode::never_build) {
    if (settings_.mode != CacheMode::off) {
      log(LogLevel::warning, "nothing is cached: neither HOME nor TINFORGE_CACHE_DIR is set");
    }
    settings_.mode = CacheMode::off;
  }
}

std::optional<std::string> Cache::find(const std::string& key) {
  std::optional<Item> item = read({ItemKind::memo, digest(build_ + key)});
  return item ? std::optional(std::move(item->payload)) : std::nullopt;
}

void Cache::put(const std::string& key, const std::string& value) {
  if (mode() == CacheMode::never_build) {
    fail("this needs layers that were never built, and the cache mode is never_build");
  }
  write({ItemKind::memo, digest(build_ + key)}, "", value);
}

std::optional<Item> Cache::read(const ItemId& id, bool* is_damaged) {
  if (mode() == CacheMode::off || mode() == CacheMode::force_rebuild) return std::nullopt;
  try {
    std::optional<Item> item = store_.read(id);
    if (item) store_.touch(id);
    return item;
  } catch (const FileError& error) {
    if (is_damaged != nullptr) *is_damaged = true;
    warn_once(error);
    return std::nullopt;
  }
}

bool Cache::write(const ItemId& id, std::string_view label, std::string_view payload) {
  if (mode() == CacheMode::off || mode() == CacheMode::never_build) return false;
  has_written_ = true;
  try {
    store_.write(id, label, payload);
    return true;
  } catch (const FileError& error) {
    warn_once(error);
    return false;
  }
}

std::optional<ItemLock> Cache::lock(const ItemId& id, const std::function<void()>& while_waiting) {
  try {
    return store_.lock(id, while_waiting);
  } catch (const FileError& error) {
    warn_once(error);
    return std::nullopt;
  }
}

std::string Cache::digest_of(const MappedFile& file) {
  const FileStamp& stamp = file.stamp();
  if (stamp.size < kLeastRememberedBytes) return digest_in_pieces(file.bytes());
  const ItemId id{ItemKind::digest, digest(stamp.path)};
  const std::string label = fmt::format("{} {} {} {} {}", stamp.size, stamp.inode,
                                        stamp.modified_ns, stamp.changed_ns, stamp.path);
  if (const auto item = read(id); item && item->label == label) return item->payload;
  const bool is_worth_keeping = has_settled(stamp);
  std::string content = while_unchanged({&file}, [&] { return digest_in_pieces(file.bytes()); });
  if (is_worth_keeping) write(id, label, content);
  return content;
}

void Cache::tidy() {
  if (!has_written_.exchange(false)) return;
  try {
    const Removal removal = evict(store_, settings_);
    if (!removal.failures.empty()) throw FileError(removal.failures.front());
  } catch (const FileError& error) {
    warn_once(error);
  }
}

void Cache::warn_once(const std::exception& error) {
  if (has_warned_.exchange(true)) return;
  log(LogLevel::warning, "working around a fault in the cache: {}", error.what());
}

}  // namespace tinforge
