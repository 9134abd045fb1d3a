#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <random>
#include <set>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/shared_targets.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kLongestStem = 200;

std::string temporary_name(const std::filesystem::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format("{}{}{:08x}{:08x}",
                                            target.filename().string().substr(0, kLongestStem),
                                            kTemporaryMark, random(), random());
}

struct LeftFiles {
  std::mutex mutex;
  std::set<std::string> paths;
};

LeftFiles& left_files() {
  static LeftFiles files;
  return files;
}

bool is_left(const std::string& path) {
  const std::scoped_lock lock(left_files().mutex);
  return left_files().paths.contains(path);
}

}  // namespace

void leave_to_another_process(const std::vector<std::string>& paths) {
  const std::scoped_lock lock(left_files().mutex);
  left_files().paths.insert(paths.begin(), paths.end());
}

AtomicFile::AtomicFile(std::string path) : path_(is_left(path) ? "/dev/null" : std::move(path)) {
  if (path_ == "/dev/stdout" || path_ == "/dev/stderr") {
    // If the stream goes to a file, replacing that would lose all else that is printed.
    std::FILE* stream = path_ == "/dev/stdout" ? stdout : stderr;
    std::fflush(stream);
    file_ = Descriptor(fcntl(fileno(stream), F_DUPFD_CLOEXEC, 0));
    if (!file_) fail_with_errno();
    return;
  }
  note_write(path_);
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (path_.empty() || (exists && !S_ISREG(existing.st_mode))) {
    // A pipe or a device must be written to, not replaced. A folder fails here.
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file_) fail_with_errno();
    return;
  }
  std::error_code error;
  target_ =
      exists ? std::filesystem::canonical(path_, error) : std::filesystem::absolute(path_, error);
  if (error) fail<FileError>("cannot write '{}': {}", path_, error.message());
  // A file with no name leaves nothing behind when the process is killed.
  if (access("/proc/self/fd", X_OK) == 0) {
    const std::string folder = std::filesystem::path(target_).parent_path();
    file_ = Descriptor(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  }
  if (!file_) {
    const std::string name = temporary_name(target_);
    file_ = Descriptor(open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
    if (!file_) fail_with_errno();
    temporary_ = name;
  }
  flock(file_.get(), LOCK_EX | LOCK_NB);
  if (exists) fchmod(file_.get(), existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno();
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit(Durability durability) {
  if (target_.empty()) return;
  if (durability == Durability::synced && fsync(file_.get()) != 0) fail_with_errno();
  if (temporary_.empty()) {
    const std::string name = temporary_name(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno();
    }
    temporary_ = name;
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void AtomicFile::fail_with_errno() const {
  fail<FileError>("cannot write '{}': {}", path_, std::strerror(errno));
}

}  // namespace tinforge
