#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "ort.hpp"
#include "tinforge/device.hpp"

namespace tinforge::ort {

/// One GPU's allocator, which keeps freed blocks for later runs. The GPU is opened at first use, so
/// that a process may fork after it has registered the provider.
class GpuMemory : public OrtAllocator {
 public:
  /// It lasts as long as the process, as the host's tensors may.
  static GpuMemory& of(int ordinal);

  const std::string& name() const { return name_; }
  const OrtMemoryInfo* info() const { return info_; }
  const DeviceMemory& device();

 private:
  struct Block {
    std::size_t bytes;
    std::shared_ptr<void> memory;
  };

  explicit GpuMemory(int ordinal);
  void* allocate(std::size_t wanted);
  void release(void* address);

  std::string name_;
  Ort::MemoryInfo info_;
  std::mutex mutex_;
  std::optional<DeviceMemory> device_;
  std::unordered_map<void*, Block> lent_;
  std::multimap<std::size_t, std::shared_ptr<void>> idle_;
  std::size_t lent_bytes_ = 0;
  std::size_t most_lent_bytes_ = 0;
  std::size_t idle_bytes_ = 0;
};

/// How many GPUs may be there, found without starting the driver.
int count_possible_gpus();

/// Copies tensors to, from and between GPUs. The host releases it.
OrtDataTransferImpl* make_gpu_transfer();

}  // namespace tinforge::ort
