#include "base/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "base/error.hpp"

namespace tinforge {
namespace {

struct Mappings {
  std::mutex mutex;
  std::map<char*, std::size_t, std::less<>> size_by_start;
};

// Never destroyed: a static engine may outlive it otherwise.
Mappings& mappings() {
  static auto* const all = new Mappings;
  return *all;
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail<FileError>("cannot open '{}': {}", path, std::strerror(errno));
  struct stat status{};
  const bool is_regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = static_cast<std::size_t>(status.st_size);
  void* data =
      is_regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int reason = errno;
  close(descriptor);
  if (!is_regular) {
    fail<FileError>("cannot read '{}': it is {}", path,
                    S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  if (data == MAP_FAILED) fail<FileError>("cannot map '{}': {}", path, std::strerror(reason));
  return std::shared_ptr<const MappedFile>(new MappedFile(static_cast<char*>(data), size));
}

MappedFile::MappedFile(char* data, std::size_t size) : data_(data), size_(size) {
  if (data_ == nullptr) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().size_by_start[data_] = size_;
}

MappedFile::~MappedFile() {
  if (data_ == nullptr) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().size_by_start.erase(data_);
  munmap(data_, size_);
}

void release_mapped_pages(const void* data, std::size_t bytes) {
  const auto* first = static_cast<const char*>(data);
  const std::scoped_lock lock(mappings().mutex);
  auto mapping = mappings().size_by_start.upper_bound(first);
  if (mapping == mappings().size_by_start.begin()) return;
  const auto [start, size] = *--mapping;
  const auto offset = static_cast<std::size_t>(first - start);
  if (offset + bytes > size) return;
  const std::size_t into_page = offset % static_cast<std::size_t>(getpagesize());
  madvise(start + offset - into_page, bytes + into_page, MADV_DONTNEED);
}

}  // namespace tinforge
