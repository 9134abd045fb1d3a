#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// An engine's weights on its device. Plans that want the same bytes share them, whatever passes
/// and packing made those. A weight lasts as long as a plan holds it. Any thread may call it.
class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  std::shared_ptr<const void> upload(const Tensor& weight);

  /// Records that `memory` holds the constant in a Tactic::packing.
  void note_packing(const Tensor& constant, const std::string& packing,
                    const std::shared_ptr<const void>& memory);
  /// Those in which it holds the constant, or one that looks like it.
  std::set<std::string> packings_of(const Tensor& constant) const;

  /// The device memory in use.
  std::size_t bytes() const;
  /// Drops its records of weights that no plan holds.
  void forget_unused();

 private:
  using Memory = std::weak_ptr<const void>;
  /// The size, and a hash of samples of the bytes.
  using Key = std::pair<std::size_t, std::uint64_t>;

  bool holds(const void* memory, const Tensor& weight);

  std::shared_ptr<Backend> backend_;
  mutable std::mutex mutex_;
  /// Weights that look alike are uploaded one at a time, so that equal ones find each other.
  std::array<std::mutex, 61> upload_mutexes_;
  std::map<Key, std::vector<Memory>> weights_;
  std::map<Key, std::map<std::string, Memory>> packings_;
  std::mutex queue_mutex_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace tinforge

#pragma GCC visibility pop
