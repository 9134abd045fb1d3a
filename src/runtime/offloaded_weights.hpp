#pragma once

#include <memory>
#include <vector>

#include "backends/backend.hpp"
#include "base/descriptor.hpp"

namespace tinforge {

/// Holds the weights that do not stay on the device: in host memory for a GPU, and in a temporary
/// file where the device's memory is the host's. Any number of threads may fetch.
class OffloadedWeights {
 public:
  explicit OffloadedWeights(const DeviceInfo& device);

  /// Returns the weight's number.
  int add(const Tensor& weight);
  /// What the weight takes in a staging buffer, so that the next one is aligned.
  std::size_t staged_bytes(int number) const;
  /// Queues a copy of the weight to device memory.
  void fetch(int number, Queue& queue, std::byte* target) const;

 private:
  struct Entry {
    std::size_t offset;
    std::size_t bytes;
    Tensor in_memory;
  };

  Descriptor file_;
  std::vector<Entry> entries_;
};

}  // namespace tinforge
