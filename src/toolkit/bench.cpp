#include "toolkit/bench.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "engine/context_core.hpp"

namespace tinforge {
namespace {

constexpr double kWarmUpSeconds = 0.2;
// A recording is made on the second run and replayed from then on.
constexpr int kFewestWarmUpRuns = 3;
constexpr int kFewestRuns = 10;
constexpr int kMostRuns = 1'000'000;
constexpr int kProfiledRuns = 7;
constexpr int kLaunchesPerRecording = 20;

// Calls `step` `count` times or, with no count, for `seconds` but `fewest` times at least.
double repeat(std::optional<int> count, int fewest, double seconds, const auto& step) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  for (int done = 0; done < count.value_or(kMostRuns); ++done) {
    if (!count && done >= fewest && elapsed() >= seconds) break;
    step();
  }
  return elapsed();
}

// Inputs and outputs in device memory.
class Resident {
 public:
  Resident(Executor& executor, const std::vector<Tensor>& inputs)
      : executor_(executor), outputs_(executor.plan().graph.outputs.size()) {
    for (const Tensor& input : inputs) {
      memory_.push_back(executor.plan().backend->allocate(input.bytes()));
      executor.queue().copy(memory_.back().get(), input.data(), input.bytes());
      inputs_.push_back({memory_.back().get(), input.shape()});
    }
    executor.queue().synchronize();
  }

  void enqueue() {
    executor_.enqueue(inputs_, [this](int port, const Ints& shape) { return output(port, shape); });
  }

 private:
  void* output(int port, const Ints& shape) {
    const Plan& plan = executor_.plan();
    const std::size_t bytes = element_count(shape) * size_of(plan.graph.outputs[port].type.dtype);
    auto& [memory, capacity] = outputs_[port];
    if (!memory || bytes > capacity) {
      memory = plan.backend->allocate(bytes);
      capacity = bytes;
    }
    return memory.get();
  }

  Executor& executor_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<DeviceTensor> inputs_;
  std::vector<std::pair<std::shared_ptr<void>, std::size_t>> outputs_;
};

LayerTime describe_layer(const Plan& plan, int index, const Ints& output, const Sizes& sizes) {
  const Layer& layer = plan.graph.layers[index];
  LayerTime time{.summary = summary_of(layer),
                 .sources = layer.sources,
                 .output = fmt::format("{}{}", layer.outputs[0].dtype, to_string(output)),
                 .tactic = to_string(plan.steps[index].config)};
  for (const Operand& input : layer.inputs) {
    const std::optional<Ints> shape = evaluate_if_known(input.shape, sizes);
    time.inputs.push_back(
        fmt::format("{}{}", input.dtype, shape ? to_string(*shape) : to_string(input.shape)));
  }
  return time;
}

// On a GPU one launch takes less than starting it does, so a recording of several is timed.
double time_launch(Queue& queue, const std::function<void()>& launch, bool can_record) {
  const std::unique_ptr<Recording> recording = !can_record ? nullptr : queue.record([&] {
    for (int i = 0; i < kLaunchesPerRecording; ++i) launch();
  });
  if (!recording) return queue.time(launch);
  recording->replay(queue);
  return queue.time([&] { recording->replay(queue); }) / kLaunchesPerRecording;
}

std::vector<LayerTime> profile_layers(Executor& executor, Resident& resident, const Sizes& sizes) {
  std::vector<LayerTime> layers;
  std::vector<std::array<double, kProfiledRuns>> samples;
  std::map<std::pair<const Plan*, int>, std::size_t> row_of_layer;
  int run = 0;
  executor.set_observer([&](const Plan& plan, int layer, const DeviceTensor& output,
                            const std::function<void()>& launch) {
    const auto [entry, is_new] = row_of_layer.try_emplace({&plan, layer}, layers.size());
    if (is_new) {
      layers.push_back(describe_layer(plan, layer, output.shape, sizes));
      samples.emplace_back();
    }
    if (run == 0) ++layers[entry->second].launches;
    samples[entry->second][run] +=
        time_launch(executor.queue(), launch, !plan.steps[layer].tactic->runs_on_host());
  });
  for (; run < kProfiledRuns; ++run) resident.enqueue();
  executor.set_observer({});
  executor.finish();
  for (std::size_t row = 0; row < layers.size(); ++row) {
    std::ranges::sort(samples[row]);
    layers[row].seconds = samples[row][kProfiledRuns / 2];
  }
  return layers;
}

}  // namespace

double BenchResult::percentile(double share) const {
  const double position = share * static_cast<double>(seconds.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(seconds[below], seconds[std::min(below + 1, seconds.size() - 1)],
                   position - static_cast<double>(below));
}

BenchResult bench(const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
                  const BenchOptions& options) {
  ContextCore context(engine, std::nullopt);
  Executor& executor = context.executor_for(inputs);
  const std::vector<Tensor> tensors = order_inputs(engine->declared().inputs, inputs);
  Resident resident(executor, tensors);
  const std::function<void()> enqueue = [&] { resident.enqueue(); };
  repeat(options.warm_up, kFewestWarmUpRuns, kWarmUpSeconds, [&] {
    enqueue();
    executor.finish();
  });

  BenchResult result;
  // On a GPU each timed run is queued behind an untimed one, as in a stream of requests, so that
  // the device does not wait for the host between the first event and the run.
  const bool queues_ahead = !executor.plan().backend->info().uses_host_memory;
  result.wall_seconds = repeat(options.iterations, kFewestRuns, options.seconds, [&] {
    if (queues_ahead) enqueue();
    result.seconds.push_back(executor.queue().time(enqueue));
  });
  if (queues_ahead) result.wall_seconds /= 2;
  executor.finish();
  std::ranges::sort(result.seconds);
  if (options.profiles_layers) {
    std::vector<Ints> shapes(tensors.size());
    std::ranges::transform(tensors, shapes.begin(), &Tensor::shape);
    result.layers = profile_layers(executor, resident, bind_input_sizes(executor.plan(), shapes));
  }
  return result;
}

}  // namespace tinforge
