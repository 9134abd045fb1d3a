// Staged uploads. The driver copies pageable memory on one thread, which also takes the page faults
// of a mapped file. Here several threads fill page-locked buffers while others' are in flight.
#include "backends/cuda/uploader.hpp"

#include <algorithm>
#include <cstring>

#include "base/parallel.hpp"
#include "base/tensor.hpp"

namespace tinforge::cuda {
namespace {

// Twice as many, of twice the size, were no faster.
constexpr std::int64_t kStagingBytes = 1 << 20;
constexpr std::size_t kMostStagings = 8;

}  // namespace

void Uploader::upload(void* target, const void* source, std::size_t bytes) {
  const auto size = static_cast<std::int64_t>(bytes);
  if (size < 4 * kStagingBytes) return copy_and_wait(target, source, bytes);
  parallel_for(ceil_div(size, kStagingBytes), kStagingBytes, [&](std::int64_t piece) {
    const std::int64_t start = piece * kStagingBytes;
    const std::int64_t count = std::min(kStagingBytes, size - start);
    const std::shared_ptr<void> staging = borrow_staging();
    std::memcpy(staging.get(), static_cast<const std::byte*>(source) + start, count);
    copy_and_wait(static_cast<std::byte*>(target) + start, staging.get(), count);
  });
}

void Uploader::copy_and_wait(void* target, const void* source, std::size_t bytes) const {
  if (bytes == 0) return;
  const Device::Scope scope(device_);
  check(driver().cuMemcpyAsync(device_address(target), device_address(source), bytes,
                               CU_STREAM_PER_THREAD),
        "copying weights");
  check(driver().cuStreamSynchronize(CU_STREAM_PER_THREAD), "copying weights");
}

std::shared_ptr<void> Uploader::borrow_staging() {
  std::unique_lock lock(mutex_);
  if (idle_.empty() && stagings_.size() < kMostStagings) {
    const Device::Scope scope(device_);
    void* memory = nullptr;
    check(driver().cuMemHostAlloc(&memory, kStagingBytes, 0), "locking host memory");
    stagings_.emplace_back(memory, [&device = device_](void* locked) {
      const Device::Scope freeing(device);
      driver().cuMemFreeHost(locked);
    });
    idle_.push_back(memory);
  }
  has_idle_.wait(lock, [&] { return !idle_.empty(); });
  void* memory = idle_.back();
  idle_.pop_back();
  lock.unlock();
  return {memory, [this](void* returned) {
            const std::scoped_lock returning(mutex_);
            idle_.push_back(returned);
            has_idle_.notify_one();
          }};
}

}  // namespace tinforge::cuda
