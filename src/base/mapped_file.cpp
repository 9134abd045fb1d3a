#include "base/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "base/file_ledger.hpp"
#include "base/sigbus_guard.hpp"

namespace tinforge {
namespace {

using Status = struct stat;

// A file up to this size is read at once, so its bytes never change and it needs no signal handler.
constexpr std::size_t kMostBytesCopied = 256 << 10;
// A model may have a file for each tensor, and descriptors are scarce.
constexpr std::size_t kMostDescriptorsKept = 64;

// What tells whether a file has changed.
struct Watch {
  std::string path;  // Absolute, with links unresolved.
  Status status{};
  // Follows the file when it is renamed. Without it, only the path does.
  Descriptor descriptor;
  // For a file that was copied: keeps its inode's number from going to a new file at its path.
  std::shared_ptr<void> pin;
  std::optional<SigbusGuard> guard;
  bool has_changed = false;

  bool is_same_file(const Status& other) const {
    return other.st_dev == status.st_dev && other.st_ino == status.st_ino;
  }

  bool is_in_place() const {
    Status now{};
    return stat(path.c_str(), &now) == 0 && is_same_file(now);
  }
};

struct Mappings {
  std::mutex mutex;
  std::map<const char*, const MappedFile*, std::less<>> file_by_start;
  std::map<const MappedFile*, Watch> watches;
};

// Never destroyed: a static engine may outlive it otherwise.
Mappings& mappings() {
  static auto* const all = new Mappings;
  return *all;
}

[[noreturn]] void refuse_changed(const std::string& path) {
  fail<FileError>("'{}' has been written to since it was opened; open it again", path);
}

// Before Linux 6.13, a write within the same clock tick as the last leaves the times as they are.
void wait_for_next_tick(const Status& status) {
  constexpr int kLongestTickMilliseconds = 10;
  for (int waited = 0; waited <= kLongestTickMilliseconds; ++waited) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const std::int64_t ahead = nanoseconds(status.st_ctim) - nanoseconds(now);
    if (ahead < 0 || ahead > kLongestTickMilliseconds * 1'000'000) return;
    usleep(1000);
  }
}

// `cp -p` restores the mtime, so the ctime counts too, unless a new name or owner explains it.
bool was_written(Watch& watch) {
  Status now{};
  const int result =
      watch.descriptor ? fstat(watch.descriptor.get(), &now) : stat(watch.path.c_str(), &now);
  if (result != 0 || !watch.is_same_file(now)) return false;
  const Status old = std::exchange(watch.status, now);
  if (now.st_size != old.st_size || nanoseconds(now.st_mtim) != nanoseconds(old.st_mtim)) {
    return true;
  }
  return nanoseconds(now.st_ctim) != nanoseconds(old.st_ctim) && now.st_nlink == old.st_nlink &&
         now.st_mode == old.st_mode && now.st_uid == old.st_uid && now.st_gid == old.st_gid &&
         watch.is_in_place();
}

void read_whole(const Descriptor& descriptor, const std::string& path, char* data,
                std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = read(descriptor.get(), data + done, size - done);
    if (count == 0) refuse_changed(path);
    if (count < 0 && errno != EINTR) {
      fail<FileError>("cannot read '{}': {}", path, std::strerror(errno));
    }
    done += std::max<ssize_t>(count, 0);
  }
  mprotect(data, size, PROT_READ);
}

void* map_memory(const Descriptor& descriptor, std::size_t size) {
  if (size == 0) return nullptr;
  return size > kMostBytesCopied
             ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.get(), 0)
             : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

std::shared_ptr<void> pin_inode(const Descriptor& descriptor) {
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, descriptor.get(), 0);
  if (page == MAP_FAILED) return nullptr;
  return {page, [](void* mapped) { munmap(mapped, 1); }};
}

}  // namespace

std::int64_t nanoseconds(const timespec& time) {
  // Unsigned, because a date past the year 2262 must wrap and not overflow.
  return static_cast<std::int64_t>(time.tv_sec * std::uint64_t{1'000'000'000} + time.tv_nsec);
}

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  Descriptor descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!descriptor) fail<FileError>("cannot open '{}': {}", path, std::strerror(errno));
  Status status{};
  if (fstat(descriptor.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail<FileError>("cannot read '{}': it is {}", path,
                    S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  note_read(path);
  wait_for_next_tick(status);
  const auto size = static_cast<std::size_t>(status.st_size);
  auto* data = static_cast<char*>(map_memory(descriptor, size));
  if (data == MAP_FAILED) fail<FileError>("cannot map '{}': {}", path, std::strerror(errno));
  std::error_code ignored;
  const std::filesystem::path absolute = std::filesystem::absolute(path, ignored);
  const std::shared_ptr<const MappedFile> file(
      new MappedFile(data, {absolute.lexically_normal(), size, status.st_ino,
                            nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)}));
  const bool is_copied = size <= kMostBytesCopied;
  if (is_copied) read_whole(descriptor, path, data, size);
  {
    const std::scoped_lock lock(mappings().mutex);
    Watch& watch = mappings().watches[file.get()];
    watch.path = absolute;
    watch.status = status;
    if (is_copied) {
      watch.pin = pin_inode(descriptor);
    } else {
      watch.guard.emplace(file->bytes());
      if (mappings().watches.size() <= kMostDescriptorsKept)
        watch.descriptor = std::move(descriptor);
    }
  }
  require_unchanged({file.get()});
  return file;
}

MappedFile::MappedFile(char* data, FileStamp stamp)
    : data_(data), size_(stamp.size), stamp_(std::move(stamp)) {
  if (data_ == nullptr) return;
  const std::scoped_lock lock(mappings().mutex);
  mappings().file_by_start[data_] = this;
}

MappedFile::~MappedFile() {
  const std::scoped_lock lock(mappings().mutex);
  mappings().watches.erase(this);
  if (data_ == nullptr) return;
  mappings().file_by_start.erase(data_);
  munmap(data_, size_);
}

void require_unchanged(const MappedFiles& files) {
  SigbusGuard::arm();
  for (const MappedFile* file : files) {
    const std::scoped_lock lock(mappings().mutex);
    Watch& watch = mappings().watches.at(file);
    watch.has_changed |= was_written(watch);
    if (watch.has_changed) refuse_changed(file->stamp().path);
    if (watch.guard && watch.guard->has_faulted()) {
      fail<FileError>("cannot read '{}': it was truncated, or its disk failed", file->stamp().path);
    }
  }
}

void require_in_place(const MappedFiles& files) {
  for (const MappedFile* file : files) {
    const std::scoped_lock lock(mappings().mutex);
    if (mappings().watches.at(file).is_in_place()) continue;
    fail<FileError>("'{}' was replaced while the files that belong with it were being opened",
                    file->stamp().path);
  }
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
  const MappedFile* file = find_mapped_file(data, bytes);
  if (file == nullptr || file->bytes().size() <= kMostBytesCopied) return;
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(data) % getpagesize();
  madvise(static_cast<char*>(const_cast<void*>(data)) - into_page, bytes + into_page,
          MADV_DONTNEED);
}

}  // namespace tinforge
