#include "runtime/executor.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "runtime/frame.hpp"

namespace tinforge {

namespace {

// The host memory of an output's last results. A large block comes fresh from the system, and
// faulting it in can take longer than computing it, so one that the caller has let go serves again.
class OutputBlocks {
 public:
  Tensor take(DataType type, const Ints& shape) {
    const std::size_t bytes = element_count(shape) * size_of(type);
    if (bytes < kSmallestKept) return uninitialised_tensor(type, shape);
    const auto is_free = [&](const Slot& block) {
      return block.memory.use_count() == 1 && bytes <= block.capacity &&
             block.capacity <= 2 * bytes;
    };
    if (!is_free(blocks_[0])) std::swap(blocks_[0], blocks_[1]);
    if (!is_free(blocks_[0])) blocks_[0] = {allocate_host(bytes), bytes};
    // Changing the count also orders this thread after the one that let go.
    std::shared_ptr<void> memory = blocks_[0].memory;
    return {type, shape, blocks_[0].memory.get(), std::move(memory)};
  }

 private:
  static constexpr std::size_t kSmallestKept = 128 << 10;
  // A caller's loop often holds one result while it asks for the next.
  std::array<Slot, 2> blocks_;
};

}  // namespace

struct Executor::State {
  explicit State(std::shared_ptr<const Plan> shared)
      : plan(std::move(shared)),
        run(plan->backend),
        frame(*plan, run, {}),
        has_host_steps(plan->has_host_steps()),
        staging(plan->graph.inputs.size() + plan->graph.outputs.size()),
        output_blocks(plan->graph.outputs.size()) {}

  std::shared_ptr<const Plan> plan;
  RunState run;
  Frame frame;
  bool has_host_steps;
  /// Device copies of the inputs, then the outputs, of `run`.
  std::vector<Slot> staging;
  std::vector<OutputBlocks> output_blocks;
  std::vector<Ints> last_shapes;
  std::optional<Sizes> last_sizes;
  std::map<std::pair<int, int>, bool> can_share;
};

Executor::Executor(std::shared_ptr<const Plan> plan)
    : state_(std::make_unique<State>(std::move(plan))) {}

Executor::~Executor() {
  try {
    queue().synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device has no work left.
  }
}

const Plan& Executor::plan() const { return *state_->plan; }
Queue& Executor::queue() { return state_->run.queue(); }

void Executor::enqueue(std::span<const DeviceTensor> inputs,
                       const OutputAllocator& allocate_output) {
  const StandardFloatMode mode;
  State& state = *state_;
  if (!state.last_sizes ||
      !std::ranges::equal(inputs, state.last_shapes, {}, &DeviceTensor::shape)) {
    state.last_sizes.reset();
    state.last_shapes.clear();
    for (const DeviceTensor& input : inputs) state.last_shapes.push_back(input.shape);
    state.last_sizes = bind_input_sizes(plan(), state.last_shapes);
  }
  if (queue().is_capturing()) {
    if (state.has_host_steps) {
      fail<InputError>(
          "this model cannot be captured in a CUDA graph: it has control flow, random "
          "numbers or sizes that depend on data, for which the host must wait");
    }
    if (plan().offloaded) fail<InputError>("an engine that streams its weights cannot be captured");
    state.run.note_capture();
  }
  if (!state.has_host_steps) return state.frame.run(inputs, *state.last_sizes, allocate_output);
  Sizes sizes = *state.last_sizes;
  state.frame.run(inputs, sizes, allocate_output);
}

bool Executor::can_share_memory(int input, int output) {
  const auto [entry, is_new] = state_->can_share.try_emplace({input, output});
  if (is_new) entry->second = tinforge::can_share_memory(plan().graph, input, output);
  return entry->second;
}

void Executor::finish() { state_->run.finish(); }

std::vector<Tensor> Executor::run(std::span<const Tensor> inputs) {
  const LayerGraph& graph = plan().graph;
  if (inputs.size() != graph.inputs.size()) {
    fail<InputError>("the model takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  const bool is_on_host = plan().backend->info().uses_host_memory;
  std::vector<DeviceTensor> arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    if (input.type() != graph.inputs[i].type.dtype) {
      fail<InputError>("input '{}' is {}, but the model needs {}", graph.inputs[i].name,
                       input.type(), graph.inputs[i].type.dtype);
    }
    void* data = const_cast<void*>(input.data());
    if (!is_on_host || reinterpret_cast<std::uintptr_t>(data) % kBufferAlignment != 0) {
      data = state_->run.reserve(state_->staging[i], input.bytes());
      queue().copy(data, input.data(), input.bytes());
    }
    arguments.push_back({data, input.shape()});
  }
  std::vector<Tensor> outputs(graph.outputs.size());
  const std::span<Slot> slots = std::span(state_->staging).subspan(inputs.size());
  enqueue(arguments, [&](int port, const Ints& shape) -> void* {
    const DataType type = graph.outputs[port].type.dtype;
    void* on_device = is_on_host
                          ? nullptr
                          : state_->run.reserve(slots[port], element_count(shape) * size_of(type));
    outputs[port] = state_->output_blocks[port].take(type, shape);
    return is_on_host ? outputs[port].data() : on_device;
  });
  for (std::size_t i = 0; i < outputs.size() && !is_on_host; ++i) {
    queue().copy(outputs[i].data(), slots[i].memory.get(), outputs[i].bytes());
  }
  finish();
  return outputs;
}

std::size_t Executor::workspace_bytes(std::span<const Ints> input_shapes) {
  return state_->frame.workspace_bytes(bind_input_sizes(plan(), input_shapes));
}

void Executor::use_workspace(void* memory, std::size_t bytes) {
  state_->run.use_workspace(memory, bytes);
}

void Executor::set_observer(LayerObserver observer) { state_->run.observer = std::move(observer); }
void Executor::set_replays(bool is_allowed) { state_->run.allows_replays = is_allowed; }

}  // namespace tinforge
