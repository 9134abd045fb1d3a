#include "runtime/frame.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "runtime/memory_plan.hpp"
#include "runtime/offloaded_weights.hpp"
#include "runtime/profiler_range.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostSizesKept = 64;
constexpr std::size_t kMostAddressSetsKept = 8;
constexpr std::size_t kFewestLaunchesRecorded = 2;

// Moves the entry that `matches` to the front, and says whether there was one.
template <class Entry>
bool promote(std::list<Entry>& entries, const auto& matches) {
  const auto found = std::ranges::find_if(entries, matches);
  if (found == entries.end()) return false;
  entries.splice(entries.begin(), entries, found);
  return true;
}

}  // namespace

Frame::Frame(const Plan& plan, RunState& state, const SymbolSet& outer)
    : plan_(plan),
      state_(state),
      segments_(schedule(plan.graph, outer)),
      prepared_(segments_.size()),
      addresses_(plan.graph.buffers.size()),
      slots_(plan.graph.buffers.size()),
      weights_(plan.steps.size()) {
  for (std::size_t layer = 0; layer < plan.steps.size(); ++layer) {
    const std::int32_t code = state.add_fault_code(plan.graph.layers[layer]);
    if (layer == 0) first_fault_code_ = code;
    for (const Step::Weight& weight : plan.steps[layer].weights) {
      weights_[layer].push_back(static_cast<std::byte*>(const_cast<void*>(weight.memory.get())));
    }
  }
  for (const Segment& segment : std::span(segments_).first(segments_.size() - 1)) {
    HostStep& step = host_steps_[segment.end_layer];
    for (const auto& subplan : plan.steps[segment.end_layer].subplans) {
      step.subframes.push_back(std::make_unique<Frame>(*subplan, state, segment.known));
    }
  }
}

void Frame::run(std::span<const DeviceTensor> inputs, Sizes& sizes,
                const OutputAllocator& allocate) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    addresses_[plan_.graph.inputs[i].buffer] = static_cast<std::byte*>(inputs[i].data);
  }
  for (std::size_t index = 0; index < segments_.size(); ++index) {
    if (index > 0) run_host_step(segments_[index - 1].end_layer, sizes);
    run_segment(index, sizes, allocate);
  }
}

std::size_t Frame::workspace_bytes(Sizes sizes) {
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < segments_.size(); ++index) {
    if (index > 0 && !bind_to_bounds(plan_.graph.layers[segments_[index - 1].end_layer], sizes))
      break;
    bytes = std::max(bytes, prepared_for(index, sizes).workspace_bytes);
  }
  return bytes;
}

Frame::Prepared& Frame::prepared_for(std::size_t segment, const Sizes& sizes) {
  key_.clear();
  for (const std::string& name : segments_[segment].symbols) key_.push_back(sizes.at(name));
  std::list<Prepared>& known = prepared_[segment];
  if (!promote(known, [&](const Prepared& prepared) { return prepared.key == key_; })) {
    known.push_front(prepare(segments_[segment], sizes));
    if (known.size() > kMostSizesKept) known.pop_back();
  }
  return known.front();
}

Frame::Prepared Frame::prepare(const Segment& segment, const Sizes& sizes) {
  const LayerGraph& graph = plan_.graph;
  for (const Check* check : segment.checks) enforce(*check, graph, sizes);
  Prepared prepared{.key = key_};
  for (const int port : segment.outputs) {
    prepared.output_shapes.push_back(evaluate(graph.outputs[port].type.shape, sizes));
    element_count(prepared.output_shapes.back());
  }
  for (const int buffer : segment.kept) {
    prepared.kept_bytes.push_back(byte_count(graph.buffers[buffer].type, sizes));
  }

  std::vector<Lifetime> blocks = lifetimes_of(plan_, segment, sizes);
  std::unordered_map<int, std::size_t> block_of_buffer;
  for (std::size_t block = 0; block < blocks.size(); ++block)
    block_of_buffer[segment.locals[block].buffer] = block;
  std::unordered_map<const Tactic*, Launcher*> launcher_of_tactic;
  for (int layer = segment.first_layer; layer < segment.end_layer; ++layer) {
    if (!has_work(graph.layers[layer], sizes)) continue;
    const Tactic& tactic = *plan_.steps[layer].tactic;
    Launcher*& launcher = launcher_of_tactic[&tactic];
    if (launcher == nullptr)
      launcher = prepared.launchers.emplace_back(tactic.prepare(sizes)).get();
    prepared.launches.push_back({.layer = layer, .launcher = launcher});
    blocks.push_back({static_cast<std::int64_t>(launcher->scratch_bytes()), layer, layer});
  }
  const MemoryPlan memory = plan_memory(blocks);
  prepared.workspace_bytes = memory.bytes;

  const auto place_of = [&](const Operand& operand) -> Place {
    const auto block = block_of_buffer.find(operand.buffer);
    if (block == block_of_buffer.end())
      return {&addresses_[operand.buffer], byte_offset(operand, sizes)};
    return {&workspace_, memory.offsets[block->second] + byte_offset(operand, sizes)};
  };
  std::size_t scratch_block = segment.locals.size();
  for (Launch& launch : prepared.launches) {
    const Layer& layer = graph.layers[launch.layer];
    for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
      const Operand& input = layer.inputs[i];
      if (!input.is_constant) {
        launch.inputs.push_back(place_of(input));
        continue;
      }
      const bool is_derived = plan_.steps[launch.layer].weights[i].is_derived;
      launch.inputs.push_back(
          {&weights_[launch.layer][i], is_derived ? 0 : byte_offset(input, sizes)});
    }
    launch.output = place_of(layer.outputs[0]);
    for (const Operand& output : std::span(layer.outputs).subspan(1)) {
      launch.more_outputs.push_back(place_of(output));
    }
    launch.scratch = {&workspace_, memory.offsets[scratch_block++]};
  }
  return prepared;
}

void Frame::run_segment(std::size_t index, const Sizes& sizes, const OutputAllocator& allocate) {
  const Segment& segment = segments_[index];
  Prepared& prepared = prepared_for(index, sizes);
  for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
    const int port = segment.outputs[i];
    addresses_[plan_.graph.outputs[port].buffer] =
        static_cast<std::byte*>(allocate(port, prepared.output_shapes[i]));
  }
  for (std::size_t i = 0; i < segment.kept.size(); ++i) {
    const int buffer = segment.kept[i];
    addresses_[buffer] = state_.reserve(slots_[buffer], prepared.kept_bytes[i]);
  }
  workspace_ = state_.workspace(prepared.workspace_bytes, index > 0);

  if (state_.observer) {
    for (const Launch& one : prepared.launches) {
      const Operand& output = plan_.graph.layers[one.layer].outputs[0];
      state_.observer(plan_, one.layer, {one.output.get(), evaluate(output.shape, sizes)},
                      [&] { launch(one); });
    }
  } else if (CudaGraph* cuda_graph = cuda_graph_for(segment, prepared, sizes)) {
    cuda_graph->replay(state_.queue());
  } else {
    for (const Launch& one : prepared.launches) launch(one);
  }
}

CudaGraph* Frame::cuda_graph_for(const Segment& segment, Prepared& prepared, const Sizes& sizes) {
  if (!state_.allows_replays || prepared.launches.size() < kFewestLaunchesRecorded ||
      plan_.offloaded || state_.queue().is_capturing()) {
    return nullptr;
  }
  replay_key_.assign(1, workspace_);
  for (const int buffer : segment.externals) replay_key_.push_back(addresses_[buffer]);
  std::list<Replay>& replays = prepared.replays;
  if (!promote(replays, [&](const Replay& replay) { return replay.addresses == replay_key_; })) {
    replays.push_front({.addresses = replay_key_});
    if (replays.size() > kMostAddressSetsKept) replays.pop_back();
    return nullptr;
  }
  Replay& replay = replays.front();
  if (!std::exchange(replay.was_tried, true) &&
      std::ranges::none_of(prepared.launches, [&](const Launch& one) {
        return plan_.steps[one.layer].tactic->runs_on_host();
      })) {
    std::vector<std::vector<Access>> accesses;
    for (const Launch& one : prepared.launches) accesses.push_back(accesses_of(one, sizes));
    const std::vector<std::vector<int>> waits = find_dependencies(accesses);
    replay.cuda_graph = state_.queue().record([&] {
      for (std::size_t i = 0; i < waits.size(); ++i) {
        state_.queue().start_step(waits[i]);
        launch(prepared.launches[i]);
      }
    });
  }
  return replay.cuda_graph.get();
}

std::vector<Access> Frame::accesses_of(const Launch& launch, const Sizes& sizes) const {
  const Layer& layer = plan_.graph.layers[launch.layer];
  // Code from outside may keep state, or talk to other processes.
  if (layer.as<op::External>() != nullptr) return {{0, UINTPTR_MAX, true, -1}};
  const auto scratch = reinterpret_cast<std::uintptr_t>(launch.scratch.get());
  std::vector<Access> accesses{{scratch, scratch + launch.launcher->scratch_bytes(), true, -1}};
  const auto add = [&](const Operand& operand, const Place& place, bool is_write) {
    if (operand.is_constant) return;
    const auto begin = reinterpret_cast<std::uintptr_t>(place.get()) - byte_offset(operand, sizes);
    accesses.push_back({begin, begin + byte_count(plan_.graph.buffers[operand.buffer].type, sizes),
                        is_write, operand.buffer});
  };
  for (std::size_t i = 0; i < layer.inputs.size(); ++i)
    add(layer.inputs[i], launch.inputs[i], false);
  for (std::size_t i = 0; i < layer.outputs.size(); ++i)
    add(layer.outputs[i], i == 0 ? launch.output : launch.more_outputs[i - 1], true);
  return accesses;
}

// The queue runs in order, so the last layer has done with the buffer when these copies start.
void Frame::fetch_weights(int layer) {
  std::byte* place = state_.staging(plan_.staging_bytes);
  const std::vector<Step::Weight>& weights = plan_.steps[layer].weights;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].offload_index) continue;
    plan_.offloaded->fetch(*weights[i].offload_index, state_.queue(), place);
    weights_[layer][i] = place;
    place += plan_.offloaded->staged_bytes(*weights[i].offload_index);
  }
}

void Frame::launch(const Launch& launch) {
  const ProfilerRange range(plan_.steps[launch.layer].name);
  if (plan_.offloaded) fetch_weights(launch.layer);
  arguments_.clear();
  for (const Place& input : launch.inputs) arguments_.push_back(input.get());
  more_outputs_.clear();
  for (const Place& output : launch.more_outputs) more_outputs_.push_back(output.get());
  Queue& queue = state_.queue();
  launch.launcher->launch({arguments_, launch.output.get(), launch.scratch.get(), queue,
                           queue.fault(), first_fault_code_ + launch.layer * kFaultKinds,
                           more_outputs_});
}

}  // namespace tinforge
