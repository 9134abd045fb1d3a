#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace tinforge {

/// What a file was when it was opened. Any write changes it, even one that restores the mtime.
struct FileStamp {
  std::string path;  ///< Absolute.
  std::uint64_t size = 0;
  std::uint64_t inode = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

std::int64_t nanoseconds(const timespec& time);

/// A whole file, mapped read-only.
class MappedFile {
 public:
  /// Throws FileError, naming the path and the reason.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {data_, size_}; }
  const FileStamp& stamp() const { return stamp_; }

 private:
  MappedFile(char* data, FileStamp stamp);

  char* data_;
  std::size_t size_;
  FileStamp stamp_;
};

/// The file that the range lies in, if any. It lives as long as the range does.
const MappedFile* find_mapped_file(const void* data, std::size_t bytes);

/// If the range lies in a MappedFile, takes its pages out of this process's resident memory.
/// They stay readable. Call it after one pass over large weights.
void release_mapped_pages(const void* data, std::size_t bytes);

}  // namespace tinforge

#pragma GCC visibility pop
