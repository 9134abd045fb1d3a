#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace tinforge {

using MemoEntries = std::map<std::string, std::string>;

/// Remembers what is slow to work out again: tactic choices and compiled kernels. A key is a
/// `digest` of everything that its value depends on. Many threads may use one Memo.
class Memo {
 public:
  virtual ~Memo() = default;
  virtual std::optional<std::string> find(const std::string& key) = 0;
  virtual void put(const std::string& key, const std::string& value) = 0;
};

/// A Memo in memory, in front of an optional other one. It keeps all that passes through it.
class MemoLayer final : public Memo {
 public:
  explicit MemoLayer(Memo* behind = nullptr, MemoEntries entries = {})
      : behind_(behind), entries_(std::move(entries)) {}

  std::optional<std::string> find(const std::string& key) override;
  void put(const std::string& key, const std::string& value) override;
  MemoEntries entries() const;

 private:
  Memo* behind_;
  mutable std::mutex mutex_;
  MemoEntries entries_;
};

}  // namespace tinforge
