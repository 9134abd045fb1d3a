#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/device.hpp"

namespace tinforge::cuda {

/// Copies weights to a GPU. Any number of threads may call it, and their copies overlap.
class Uploader {
 public:
  explicit Uploader(const Device& device) : device_(device) {}

  /// Returns when the bytes are there.
  void upload(void* target, const void* source, std::size_t bytes);

 private:
  void copy_and_wait(void* target, const void* source, std::size_t bytes) const;
  /// Page-locked memory, which returns to `idle_` when it is released.
  std::shared_ptr<void> borrow_staging();

  const Device& device_;
  std::mutex mutex_;
  std::condition_variable has_idle_;
  std::vector<std::shared_ptr<void>> stagings_;
  std::vector<void*> idle_;
};

}  // namespace tinforge::cuda
