#include "runtime/offloaded_weights.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/tensor.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kStagingAlignment = 256;

// /tmp is often memory itself, so /var/tmp comes first.
Descriptor open_nameless_file() {
  const char* named = std::getenv("TMPDIR");
  for (const char* folder : {named, "/var/tmp", "/tmp"}) {
    if (folder == nullptr || *folder == '\0') continue;
    std::string path = fmt::format("{}/tinforge-weights-XXXXXX", folder);
    Descriptor file(mkostemp(path.data(), O_CLOEXEC));
    if (!file) continue;
    unlink(path.c_str());
    return file;
  }
  fail<FileError>("cannot make a temporary file for streamed weights: {}", std::strerror(errno));
}

// `transfer` is pread or pwrite.
void transfer_all(auto transfer, int file, auto* memory, std::size_t bytes, std::size_t offset) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count =
        transfer(file, memory + done, bytes - done, static_cast<off_t>(offset + done));
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      fail<FileError>("the temporary file of streamed weights failed: {}", std::strerror(errno));
    }
  }
}

}  // namespace

OffloadedWeights::OffloadedWeights(const DeviceInfo& device) {
  if (device.uses_host_memory) file_ = open_nameless_file();
}

int OffloadedWeights::add(const Tensor& weight) {
  const std::size_t offset = entries_.empty() ? 0 : entries_.back().offset + entries_.back().bytes;
  if (file_) transfer_all(pwrite, file_.get(), bytes_of(weight).data(), weight.bytes(), offset);
  // A copy, as a mapped file could be written over.
  entries_.push_back({offset, weight.bytes(), file_ ? Tensor() : copy_of(weight)});
  return static_cast<int>(entries_.size()) - 1;
}

std::size_t OffloadedWeights::staged_bytes(int number) const {
  return round_up(static_cast<std::int64_t>(entries_[number].bytes), kStagingAlignment);
}

void OffloadedWeights::fetch(int number, Queue& queue, std::byte* target) const {
  const Entry& entry = entries_[number];
  if (file_) {
    transfer_all(pread, file_.get(), target, entry.bytes, entry.offset);
  } else {
    queue.copy(target, entry.in_memory.data(), entry.bytes);
  }
}

}  // namespace tinforge
