#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "backends/backend.hpp"

namespace tinforge {

/// An engine's weights on its device. Plans that want the same bytes share them, whatever passes
/// and packing made those. A weight lasts as long as a plan holds it. Any thread may call it.
class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  std::shared_ptr<const void> upload(const Tensor& weight);
  /// The device memory in use.
  std::size_t bytes() const;
  /// Drops its records of weights that no plan holds.
  void forget_unused();

 private:
  /// The size, and a hash of samples of the bytes.
  using Key = std::pair<std::size_t, std::uint64_t>;

  bool holds(const void* memory, const Tensor& weight);

  std::shared_ptr<Backend> backend_;
  mutable std::mutex mutex_;
  std::map<Key, std::vector<std::weak_ptr<const void>>> weights_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace tinforge
