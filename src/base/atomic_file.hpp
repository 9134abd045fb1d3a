#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Temporary files are named for their target, followed by this and some digits. Their writer
/// holds an flock on them.
inline constexpr std::string_view kTemporaryMark = ".tmp-";

enum class Durability : std::uint8_t { synced, unsynced };

/// A file that appears whole at `commit`, or not at all. Every failure is a FileError.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit(Durability durability = Durability::synced);

 private:
  [[noreturn]] void fail_with_errno() const;

  std::string path_;
  std::string target_;     ///< `path_` with links followed; empty for a pipe or a device.
  std::string temporary_;  ///< Empty while the file has no name.
  Descriptor file_;
};

}  // namespace tinforge

#pragma GCC visibility pop
