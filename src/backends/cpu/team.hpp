#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/tensor.hpp"

namespace tinforge::cpu {

/// The threads that a back end may use, all from the process's one pool.
class Team {
 public:
  using Task = std::function<void(std::int64_t index, std::byte* workspace)>;

  explicit Team(int threads) : threads_(threads) {}

  int size() const { return threads_; }
  /// This team, or one thread if `elements` touched are too few to pay for waking the others.
  Team sized_for(double elements) const;
  /// A multiple of `unit`, within a factor of two of `wanted`, that cuts `extent` into the most
  /// equal shares for the threads.
  std::int64_t even_block(std::int64_t extent, std::int64_t wanted, std::int64_t unit) const;
  /// The scratch memory that gives each thread a workspace of `bytes`.
  std::size_t scratch_bytes(std::int64_t bytes) const;
  /// Calls `task` for each index below `count`, with its thread's part of `scratch`.
  void run(std::int64_t count, void* scratch, std::int64_t workspace_bytes, const Task& task) const;

 private:
  int threads_;
};

/// Lays out a workspace in parts that start on cache lines.
class WorkspaceLayout {
 public:
  /// Returns the new part's offset in bytes.
  std::int64_t add_bytes(std::int64_t bytes) {
    const std::int64_t offset = bytes_;
    bytes_ += round_up(bytes, 64);
    return offset;
  }
  template <class T>
  std::int64_t add(std::int64_t count) {
    return add_bytes(count * static_cast<std::int64_t>(sizeof(T)));
  }
  std::int64_t bytes() const { return bytes_; }

 private:
  std::int64_t bytes_ = 0;
};

template <class T>
T* part_of(void* workspace, std::int64_t offset) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(workspace) + offset);
}

/// The bytes of one core's second-level cache, and of the last level.
std::int64_t core_cache_bytes();
std::int64_t last_cache_bytes();

}  // namespace tinforge::cpu
