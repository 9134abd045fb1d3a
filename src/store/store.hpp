#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What an item is for: an engine's choices, a kernel or timing, or a weight file's digest.
enum class ItemKind : std::uint8_t { engine, memo, digest };

std::string_view format_as(ItemKind kind);

struct ItemId {
  ItemKind kind;
  std::string key;  ///< A `digest`.
};

struct Item {
  std::string label;  ///< Short, and readable without the payload.
  std::string payload;
  std::string release;  ///< Of the Tinforge that wrote it.
  std::int64_t created_ns = 0;
};

/// A file of the store, as a scan found it.
struct StoredFile {
  ItemId id;
  std::string path;
  /// A lock or an unfinished write, rather than an item.
  bool is_working_file;
  std::uint64_t bytes;
  std::int64_t used_ns;
};

/// Held until it is destroyed or its process dies.
class ItemLock {
 public:
  ItemLock(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}
  ItemLock(ItemLock&&) = default;
  ~ItemLock();

  /// Takes the lock on the file at `path`, making it if `create` is set, unless another holds it.
  /// Throws FileError if it cannot be locked at all.
  static std::optional<ItemLock> try_lock(const std::string& path, bool create);

 private:
  std::string path_;
  Descriptor file_;
};

/// A folder of checksummed items, one file each, that many processes may share. A reader sees a
/// whole item or none. Failures are FileErrors.
class Store {
 public:
  explicit Store(std::string directory) : directory_(std::move(directory)) {}

  const std::string& directory() const { return directory_; }
  std::string path_of(const ItemId& id) const;

  /// Nothing if there is no such item. Throws if it is damaged or cannot be read.
  std::optional<Item> read(const ItemId& id) const;
  /// The same with an empty payload, which is neither read nor checked.
  std::optional<Item> read_label(const ItemId& id) const;
  void write(const ItemId& id, std::string_view label, std::string_view payload) const;
  /// Marks the item as used now, if it may.
  void touch(const ItemId& id) const;

  /// Waits for the item's lock, calling `while_waiting`, which may throw, now and then.
  ItemLock lock(const ItemId& id, const std::function<void()>& while_waiting) const;

  /// Only regular files with the store's own names.
  std::vector<StoredFile> scan() const;

 private:
  void create_directory() const;

  std::string directory_;
};

std::int64_t now_ns();

}  // namespace tinforge

#pragma GCC visibility pop
