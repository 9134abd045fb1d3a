#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.hpp"

namespace tinforge {

/// Device memory that grows to the most that has been asked of it.
struct Slot {
  std::shared_ptr<void> memory;
  std::size_t capacity = 0;
};

/// What an Executor's plan and all its subplans share.
class RunState {
 public:
  explicit RunState(std::shared_ptr<Backend> backend);

  Backend& backend() { return *backend_; }
  Queue& queue() { return *queue_; }

  /// The first `kept` bytes survive a move.
  std::byte* reserve(Slot& slot, std::size_t bytes, std::size_t kept = 0);
  /// For one segment at a time. Where the need depends on data, the caller could not know it, so
  /// memory of its own that is too small is passed over.
  std::byte* workspace(std::size_t bytes, bool depends_on_data);
  /// For the streamed weights of one layer at a time.
  std::byte* staging(std::size_t bytes) { return reserve(staging_, bytes); }
  void use_workspace(void* memory, std::size_t bytes);
  /// From now on memory is never freed, as the caller's own CUDA graph may refer to it.
  void note_capture() { was_captured_ = true; }

  /// What the layer's kernels add their Fault to. Each layer's is kFaultKinds above the last one's.
  std::int32_t add_fault_code(const Layer& layer);
  /// Waits for the device, and throws the first fault that a kernel has reported.
  void finish();

  LayerObserver observer;
  bool allows_replays = true;

 private:
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<Queue> queue_;
  Slot own_workspace_;
  Slot staging_;
  std::byte* given_workspace_ = nullptr;
  std::size_t given_bytes_ = 0;
  bool was_captured_ = false;
  std::vector<std::shared_ptr<void>> retired_;
  std::vector<const Layer*> layer_by_fault_code_;
};

}  // namespace tinforge
