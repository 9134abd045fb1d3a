#include "base/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/error.hpp"

namespace tinforge {
namespace {

struct Mappings {
  std::mutex mutex;
  std::map<const char*, const MappedFile*, std::less<>> file_by_start;
};

// Never destroyed: a static engine may outlive it otherwise.
Mappings& mappings() {
  static auto* const all = new Mappings;
  return *all;
}

}  // namespace

std::int64_t nanoseconds(const timespec& time) {
  // Unsigned, because a date past the year 2262 must wrap and not overflow.
  return static_cast<std::int64_t>(time.tv_sec * std::uint64_t{1'000'000'000} + time.tv_nsec);
}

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
  std::error_code ignored;
  FileStamp stamp{std::filesystem::absolute(path, ignored).lexically_normal(), size, status.st_ino,
                  nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
  return std::shared_ptr<const MappedFile>(
      new MappedFile(static_cast<char*>(data), std::move(stamp)));
}

MappedFile::MappedFile(char* data, FileStamp stamp)
    : data_(data), size_(stamp.size), stamp_(std::move(stamp)) {
  if (data_ == nullptr) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().file_by_start[data_] = this;
}

MappedFile::~MappedFile() {
  if (data_ == nullptr) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().file_by_start.erase(data_);
  munmap(data_, size_);
}

const MappedFile* find_mapped_file(const void* data, std::size_t bytes) {
  const auto* first = static_cast<const char*>(data);
  const std::scoped_lock lock(mappings().mutex);
  auto mapping = mappings().file_by_start.upper_bound(first);
  if (mapping == mappings().file_by_start.begin()) return nullptr;
  const auto [start, file] = *--mapping;
  return static_cast<std::size_t>(first - start) + bytes <= file->bytes().size() ? file : nullptr;
}

void release_mapped_pages(const void* data, std::size_t bytes) {
  if (find_mapped_file(data, bytes) == nullptr) return;
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(data) % getpagesize();
  madvise(static_cast<char*>(const_cast<void*>(data)) - into_page, bytes + into_page,
          MADV_DONTNEED);
}

}  // namespace tinforge
