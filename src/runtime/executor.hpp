#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/plan.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A run has met a value that the precision which Tinforge chose for a layer cannot hold.
class RangeError : public InputError {
 public:
  using InputError::InputError;
};

/// A dense tensor in the device's memory, of the type that its port has.
struct DeviceTensor {
  void* data;
  Ints shape;
};

/// Gives device memory for an output, once its shape is known. Called once a run for each output.
using OutputAllocator = std::function<void*(int output, const Ints& shape)>;

/// Called in place of each launch, with a function that does it: to time a layer or read its
/// output.
using LayerObserver = std::function<void(const Plan& plan, int layer, const DeviceTensor& output,
                                         const std::function<void()>& launch)>;

/// Runs a Plan, for one thread at a time. It owns the activations, the scratch memory, and what has
/// been prepared for recent sizes.
class Executor {
 public:
  explicit Executor(std::shared_ptr<const Plan> plan);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  const Plan& plan() const;
  Queue& queue();

  /// Starts a run on device memory, with inputs in the order of `graph.inputs`. Addresses are
  /// multiples of kBufferAlignment, and outputs overlap only what `can_share_memory`. It waits only
  /// at host steps. Once sizes repeat it allocates nothing, and once addresses repeat too it
  /// replays a CUDA graph.
  void enqueue(std::span<const DeviceTensor> inputs, const OutputAllocator& allocate_output);
  /// As for the plan's LayerGraph.
  bool can_share_memory(int input, int output);
  /// Waits for the device. Throws InputError, or RangeError, for the first Fault of any kernel.
  void finish();
  /// Runs on host tensors, whose types it checks, and waits.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

  /// The device memory that a run needs for activations and scratch, up to the first host step.
  std::size_t workspace_bytes(std::span<const Ints> input_shapes);
  /// Uses the caller's memory, aligned as Backend::allocate aligns, in place of its own. A run that
  /// needs more throws InputError. Null goes back to its own.
  void use_workspace(void* memory, std::size_t bytes);

  /// With an observer, nothing is recorded or replayed.
  void set_observer(LayerObserver observer);
  void set_replays(bool is_allowed);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tinforge

#pragma GCC visibility pop
