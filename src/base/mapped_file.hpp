#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace tinforge {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  /// Throws FileError, naming the path and the reason.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {data_, size_}; }

 private:
  MappedFile(char* data, std::size_t size);

  char* data_;
  std::size_t size_;
};

/// If the range lies in a MappedFile, takes its pages out of this process's resident memory.
/// They stay readable. Call it after one pass over large weights.
void release_mapped_pages(const void* data, std::size_t bytes);

}  // namespace tinforge
