#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#pragma GCC visibility push(default)

namespace tinforge {

using TuningEntries = std::map<std::string, std::string>;

/// Remembers what is slow to work out again: tactic choices and compiled kernels. A key is a
/// `digest` of everything that its value depends on. Many threads may use one TuningCache.
class TuningCache {
 public:
  virtual ~TuningCache() = default;
  virtual std::optional<std::string> find(const std::string& key) = 0;
  virtual void put(const std::string& key, const std::string& value) = 0;
};

/// A TuningCache in memory, in front of an optional other one. It keeps all that passes through it.
class LayeredTuningCache final : public TuningCache {
 public:
  explicit LayeredTuningCache(TuningCache* behind = nullptr, TuningEntries entries = {})
      : behind_(behind), entries_(std::move(entries)) {}

  std::optional<std::string> find(const std::string& key) override;
  void put(const std::string& key, const std::string& value) override;
  TuningEntries entries() const;

 private:
  TuningCache* behind_;
  mutable std::mutex mutex_;
  TuningEntries entries_;
};

}  // namespace tinforge

#pragma GCC visibility pop
