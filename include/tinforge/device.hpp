#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "tinforge/error.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The cores that this thread can keep busy: its affinity mask, within its cgroup's quota.
int available_cores();

/// A device's memory, for callers with no CUDA code of their own and no engine at hand. Copies
/// share it, and any number of threads may use it.
class DeviceMemory {
 public:
  /// `device` is as EngineOptions::device. Throws DeviceError for one that is absent.
  explicit DeviceMemory(const std::string& device = "");

  /// "cpu", "cuda:N" or "reference".
  const std::string& device() const;
  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// Between any two of host and device memory, on CUDA's default stream. It waits for the copy.
  void copy(void* target, const void* source, std::size_t bytes) const;

 private:
  struct Core;
  std::shared_ptr<Core> core_;
};

}  // namespace tinforge

#pragma GCC visibility pop
