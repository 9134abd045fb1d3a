#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "base/mapped_file.hpp"
#include "base/tuning_cache.hpp"
#include "store/settings.hpp"
#include "store/store.hpp"

namespace tinforge {

/// The store as one engine uses it. No fault of the disk is an error here: what cannot be read is
/// missing, and what cannot be written is dropped, with a warning. As a TuningCache it holds
/// kernels and timings, which all models share.
class Cache final : public TuningCache {
 public:
  /// `build` names the code that makes the memos, so that no other build of it reads them.
  Cache(CacheSettings settings, std::string build);

  CacheMode mode() const { return settings_.mode; }
  const Store& store() const { return store_; }

  std::optional<std::string> find(const std::string& key) override;
  /// Throws in the never-build mode, as something has then been built.
  void put(const std::string& key, const std::string& value) override;

  /// Marks the item as used. Sets `is_damaged` if it is there but cannot be read.
  std::optional<Item> read(const ItemId& id, bool* is_damaged = nullptr);
  bool write(const ItemId& id, std::string_view label, std::string_view payload);
  std::optional<ItemLock> lock(const ItemId& id, const std::function<void()>& while_waiting);

  /// A digest of the file's content, which is read only if its stamp is new.
  std::string digest_of(const MappedFile& file);

  /// Applies the eviction policy, if anything has been written since the last call.
  void tidy();

 private:
  void warn_once(const std::exception& error);

  CacheSettings settings_;
  Store store_;
  std::string build_;
  std::atomic<bool> has_written_ = false;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace tinforge
