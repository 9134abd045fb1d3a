#include "store/store.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/mapped_file.hpp"
#include "store/usage_log.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::string_view, 3> kKindNames{"engine", "memo", "digest"};
constexpr std::string_view kSuffix = ".tinforge";
constexpr std::string_view kLockSuffix = ".lock";
constexpr std::size_t kKeyLength = 32;
constexpr std::array<char, 8> kMagic{'T', 'F', 'I', 'T', 'E', 'M', '0', '1'};

// A file holds this, the label and the payload.
struct Header {
  std::array<char, 8> magic;
  std::array<char, 24> release;
  std::int64_t created_ns;
  std::uint64_t label_bytes;
  std::uint64_t payload_bytes;
  std::uint64_t payload_checksum;
  std::uint64_t checksum;  ///< Of the members above, the label and the key.
};

std::uint64_t checksum_of(Header header, std::string_view label, const std::string& key) {
  header.checksum = 0;
  return hash_combine(hash_combine(hash64(bytes_of(header)), hash64(label)), hash64(key));
}

[[noreturn]] void fail_on(std::string_view action, const std::string& path) {
  fail<FileError>("cannot {} '{}': {}", action, path, std::strerror(errno));
}

// Reads rather than maps, because a mapped file on a network disk can fault at any time.
std::string read_exactly(const Descriptor& file, std::size_t bytes, const std::string& path) {
  std::string content(bytes, '\0');
  for (std::size_t filled = 0; filled < bytes;) {
    const ssize_t count = ::read(file.get(), content.data() + filled, bytes - filled);
    if (count == 0) fail<FileError>("'{}' is damaged: it is truncated", path);
    if (count < 0 && errno != EINTR) fail_on("read", path);
    if (count > 0) filled += count;
  }
  return content;
}

std::optional<Item> read_item(const std::string& path, const std::string& key, bool with_payload) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) fail_on("read", path);
  const auto header = record_at<Header>(read_exactly(file, sizeof(Header), path));
  const std::uint64_t rest = status.st_size - sizeof header;
  if (header.magic != kMagic || header.label_bytes > rest ||
      header.payload_bytes != rest - header.label_bytes) {
    fail<FileError>("'{}' is damaged: its header does not describe it", path);
  }
  Item item{.label = read_exactly(file, header.label_bytes, path),
            .release = {header.release.begin(), std::ranges::find(header.release, '\0')},
            .created_ns = header.created_ns};
  if (with_payload) item.payload = read_exactly(file, header.payload_bytes, path);
  if (checksum_of(header, item.label, key) != header.checksum ||
      (with_payload && hash64(item.payload) != header.payload_checksum)) {
    fail<FileError>("'{}' is damaged: it fails its checksum", path);
  }
  return item;
}

bool is_hexadecimal(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Recognises "KIND-KEY.tinforge", alone or followed by the mark of a lock or a temporary file.
std::optional<StoredFile> parse_name(std::string_view name) {
  const std::size_t dash = name.find('-');
  const auto* kind = std::ranges::find(kKindNames, name.substr(0, dash));
  if (kind == kKindNames.end() || dash == std::string_view::npos) return std::nullopt;
  const std::string_view key = name.substr(dash + 1, kKeyLength);
  std::string_view rest = name.substr(dash + 1 + key.size());
  if (!is_hexadecimal(key) || !rest.starts_with(kSuffix)) return std::nullopt;
  rest.remove_prefix(kSuffix.size());
  const bool is_temporary =
      rest.starts_with(kTemporaryMark) && is_hexadecimal(rest.substr(kTemporaryMark.size()));
  if (!rest.empty() && rest != kLockSuffix && !is_temporary) return std::nullopt;
  return StoredFile{.id = {static_cast<ItemKind>(kind - kKindNames.begin()), std::string(key)},
                    .is_working_file = !rest.empty()};
}

}  // namespace

std::string_view format_as(ItemKind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

std::int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

ItemLock::~ItemLock() {
  if (file_) unlink(path_.c_str());
}

std::optional<ItemLock> ItemLock::try_lock(const std::string& path, bool create) {
  constexpr int kFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  Descriptor file(open(path.c_str(), kFlags | O_RDWR | (create ? O_CREAT : 0), 0666));
  // Another user's file can still be locked, though not on every network disk.
  if (!file && errno == EACCES) {
    file = Descriptor(open(path.c_str(), kFlags | O_RDONLY));
    if (!file) errno = EACCES;
  }
  if (!file) fail_on("lock", path);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    fail_on("lock", path);
  }
  // The last holder removes the file, and a lock on a removed file excludes nobody.
  struct stat held{};
  struct stat named{};
  if (fstat(file.get(), &held) != 0) fail_on("lock", path);
  if (lstat(path.c_str(), &named) != 0) {
    if (errno == ENOENT) return std::nullopt;
    fail_on("lock", path);
  }
  if (held.st_ino != named.st_ino) return std::nullopt;
  return ItemLock(path, std::move(file));
}

std::string Store::path_of(const ItemId& id) const {
  return fmt::format("{}/{}-{}{}", directory_, id.kind, id.key, kSuffix);
}

std::optional<Item> Store::read(const ItemId& id) const {
  return read_item(path_of(id), id.key, true);
}

std::optional<Item> Store::read_label(const ItemId& id) const {
  return read_item(path_of(id), id.key, false);
}

void Store::write(const ItemId& id, std::string_view label, std::string_view payload) const {
  Header header{kMagic, {}, now_ns(), label.size(), payload.size(), hash64(payload), 0};
  std::string_view(TINFORGE_VERSION).copy(header.release.data(), header.release.size());
  header.checksum = checksum_of(header, label, id.key);
  create_directory();
  AtomicFile file(path_of(id));
  file.write(std::string(bytes_of(header)).append(label));
  file.write(payload);
  // An item torn by a power cut fails its checksum and is made again, so none waits for the disk.
  file.commit(Durability::unsynced);
  touch(id);
  log_write(*this, id, sizeof header + label.size() + payload.size());
}

void Store::touch(const ItemId& id) const {
  // The kernel's own "now" is too coarse to order uses, but needs only permission to write.
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const std::array times{now, now};
  const std::string path = path_of(id);
  if (utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) != 0) {
    utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }
}

ItemLock Store::lock(const ItemId& id, const std::function<void()>& while_waiting) const {
  const std::string path = path_of(id).append(kLockSuffix);
  while (true) {
    create_directory();
    if (std::optional<ItemLock> lock = ItemLock::try_lock(path, true)) return std::move(*lock);
    while_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::vector<StoredFile> Store::scan() const {
  const auto close_folder = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(directory_.c_str()));
  if (!folder && errno == ENOENT) return {};
  if (!folder) fail_on("list", directory_);
  std::vector<StoredFile> files;
  while (const dirent* entry = readdir(folder.get())) {
    std::optional<StoredFile> file = parse_name(entry->d_name);
    struct stat status{};
    if (!file || fstatat(dirfd(folder.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode)) {
      continue;
    }
    file->path = directory_ + '/' + entry->d_name;
    file->bytes = status.st_size;
    file->used_ns = nanoseconds(status.st_mtim);
    files.push_back(std::move(*file));
  }
  return files;
}

void Store::create_directory() const {
  std::error_code error;
  std::filesystem::create_directories(directory_, error);
  if (error) fail<FileError>("cannot create '{}': {}", directory_, error.message());
}

}  // namespace tinforge
