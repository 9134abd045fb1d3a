#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/dependencies.hpp"
#include "runtime/run_state.hpp"
#include "runtime/schedule.hpp"

namespace tinforge {

/// One Executor's state for one plan or subplan.
class Frame {
 public:
  Frame(const Plan& plan, RunState& state, const SymbolSet& outer);

  const Plan& plan() const { return plan_; }
  /// `sizes` holds the symbols of the inputs and of enclosing graphs; host steps add to it.
  void run(std::span<const DeviceTensor> inputs, Sizes& sizes, const OutputAllocator& allocate);
  /// Up to the first host step whose sizes have no bound.
  std::size_t workspace_bytes(Sizes sizes);

 private:
  /// An address as a base that is set at each run, and an offset.
  struct Place {
    std::byte* const* base;
    std::int64_t offset;
    std::byte* get() const { return *base + offset; }
  };
  struct Launch {
    int layer;
    Launcher* launcher;
    std::vector<Place> inputs;
    Place output;
    std::vector<Place> more_outputs;
    Place scratch;
  };
  struct Replay {
    std::vector<std::byte*> addresses;
    std::unique_ptr<CudaGraph> cuda_graph;
    bool was_tried = false;
  };
  /// A segment at concrete sizes.
  struct Prepared {
    Ints key;
    std::vector<std::unique_ptr<Launcher>> launchers;
    std::vector<Launch> launches;
    std::size_t workspace_bytes = 0;
    std::vector<Ints> output_shapes;
    Ints kept_bytes;
    std::list<Replay> replays;
  };

  Prepared& prepared_for(std::size_t segment, const Sizes& sizes);
  Prepared prepare(const Segment& segment, const Sizes& sizes);
  void run_segment(std::size_t index, const Sizes& sizes, const OutputAllocator& allocate);
  CudaGraph* cuda_graph_for(const Segment& segment, Prepared& prepared, const Sizes& sizes);
  std::vector<Access> accesses_of(const Launch& launch, const Sizes& sizes) const;
  void fetch_weights(int layer);
  void launch(const Launch& launch);

  // host_steps.cpp
  struct HostStep {
    std::vector<std::unique_ptr<Frame>> subframes;
    std::vector<Slot> slots;
    /// The numbers of a loop's latest trips, which the device may not have copied yet.
    Ints trips;
  };
  void run_host_step(int layer, Sizes& sizes);
  void run_branch(int layer, const std::vector<DeviceTensor>& inputs, Sizes& sizes);
  void run_loop(int layer, const std::vector<DeviceTensor>& inputs, Sizes& sizes);
  void publish(int layer, int output, const DeviceTensor& result, Sizes& sizes);

  const Plan& plan_;
  RunState& state_;
  std::vector<Segment> segments_;
  /// For each segment, the most recently used first.
  std::vector<std::list<Prepared>> prepared_;
  std::vector<std::byte*> addresses_;
  std::vector<Slot> slots_;
  std::map<int, HostStep> host_steps_;
  std::byte* workspace_ = nullptr;
  /// For each layer, the addresses of its weights.
  std::vector<std::vector<std::byte*>> weights_;
  std::int32_t first_fault_code_ = 0;
  // Reused, so that a warm run allocates nothing.
  Ints key_;
  std::vector<std::byte*> replay_key_;
  std::vector<const void*> arguments_;
  std::vector<void*> more_outputs_;
};

}  // namespace tinforge
