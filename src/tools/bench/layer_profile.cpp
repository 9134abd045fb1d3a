#include "tools/bench/layer_profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/convert.hpp"
#include "base/stopwatch.hpp"
#include "collectives/job.hpp"
#include "ir/builder.hpp"

namespace tinforge {
namespace {

constexpr int kFewestRuns = 7;
constexpr int kMostRuns = 1000;
constexpr int kLaunchesPerGraph = 20;
constexpr int kLimitRuns = 5;

LayerTime describe_layer(const Plan& plan, int index, const Ints& output, const Sizes& sizes) {
  const Layer& layer = plan.graph.layers[index];
  LayerTime time{.name = plan.steps[index].name,
                 .summary = summary_of(layer),
                 .sources = layer.sources,
                 .output = fmt::format("{}{}", layer.outputs[0].dtype, to_string(output)),
                 .tactic = to_string(plan.steps[index].config),
                 .precision = precision_of(layer)};
  for (const Operand& input : layer.inputs) {
    const std::optional<Ints> shape = evaluate_if_known(input.shape, sizes);
    time.inputs.push_back(
        fmt::format("{}{}", input.dtype, shape ? to_string(*shape) : to_string(input.shape)));
  }
  return time;
}

double distinct_elements(const Operand& operand, const Sizes& sizes) {
  double count = 1;
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.strides[axis] == 0) continue;
    count *= static_cast<double>(operand.shape[axis].evaluate(sizes));
  }
  return count;
}

void add_work(const Layer& layer, const Sizes& sizes, LayerTime& time) {
  SymbolSet symbols;
  collect_symbols(layer, symbols);
  if (!std::ranges::all_of(symbols, [&](const auto& name) { return sizes.contains(name); })) return;
  time.flops += 2 * multiply_adds(layer, sizes);
  double points = 0;
  if (layer.program) {
    points = static_cast<double>(product(layer.program->extents).evaluate(sizes));
    for (const Instruction& step : layer.program->steps) {
      const bool computes =
          step.kind == Instruction::Kind::compute || step.kind == Instruction::Kind::reduce;
      if (computes && is_float(step.type)) time.flops += points;
    }
  }
  // A program may touch only a part of a tensor, as a lookup in a table does.
  const auto add_bytes = [&](const Operand& operand, bool is_whole) {
    const double count = distinct_elements(operand, sizes);
    time.bytes += (is_whole ? count : std::min(count, points)) * size_of(operand.dtype);
  };
  for (int i = 0; i < std::ssize(layer.inputs); ++i) {
    add_bytes(layer.inputs[i], i < layer.anchor_inputs);
  }
  for (const Operand& output : layer.outputs) add_bytes(output, !layer.program);
}

// On a GPU one launch takes less than starting it does, so a CUDA graph of several is timed.
double time_launch(Queue& queue, const std::function<void()>& launch, bool can_record) {
  const std::unique_ptr<CudaGraph> cuda_graph = !can_record ? nullptr : queue.record([&] {
    for (int i = 0; i < kLaunchesPerGraph; ++i) launch();
  });
  if (!cuda_graph) return queue.time(launch);
  cuda_graph->replay(queue);
  return queue.time([&] { cuda_graph->replay(queue); }) / kLaunchesPerGraph;
}

Tensor halves(DataType type, const Ints& shape) {
  Tensor tensor = uninitialised_tensor(DataType::float32, shape);
  std::ranges::fill(tensor.values<float>(), 0.5F);
  return type == DataType::float32 ? tensor : converted(tensor, type);
}

// The shortest run of `function` of one input.
double least_seconds(const std::shared_ptr<Backend>& backend, bool allows_tf32, const Tensor& input,
                     const std::function<Value(Builder&, Value)>& function) {
  Builder builder;
  const Value x = builder.input("x", {input.type(), to_shape(input.shape())});
  builder.output("y", function(builder, x));
  LayeredTuningCache tuning_cache;
  const auto plan =
      build_plan(builder.finish(), backend, {.allows_tf32 = allows_tf32}, tuning_cache);
  Workload workload(std::make_shared<Executor>(plan), {input});
  double least = HUGE_VAL;
  for (int run = 0; run < kLimitRuns; ++run) {
    workload.enqueue();
    least = std::min(least, workload.executor().queue().time([&] { workload.enqueue(); }));
  }
  return least;
}

}  // namespace

DataType precision_of(const Layer& layer) {
  const bool multiplies = layer.is_matmul_or_conv() || layer.as<op::Attention>();
  if (multiplies) return layer.inputs[0].dtype;
  return layer.outputs.empty() ? DataType::float32 : layer.outputs[0].dtype;
}

LayerProfile profile_layers(Workload& workload, double seconds) {
  Executor& executor = workload.executor();
  const Sizes sizes = workload.sizes();
  LayerProfile profile;
  std::vector<std::vector<double>> samples;
  std::map<std::pair<const Plan*, int>, std::size_t> row_of_layer;
  executor.set_observer([&](const Plan& plan, int layer, const DeviceTensor& output,
                            const std::function<void()>& launch) {
    const auto [entry, is_new] = row_of_layer.try_emplace({&plan, layer}, samples.size());
    if (is_new) {
      profile.layers.push_back(describe_layer(plan, layer, output.shape, sizes));
      samples.emplace_back();
    }
    const std::size_t row = entry->second;
    if (profile.runs == 0) {
      ++profile.layers[row].launches;
      add_work(plan.graph.layers[layer], sizes, profile.layers[row]);
    }
    samples[row].resize(profile.runs + 1);
    const bool can_record = !plan.offloaded && !plan.steps[layer].tactic->runs_on_host();
    samples[row].back() += time_launch(executor.queue(), launch, can_record);
  });
  const Stopwatch clock;
  while (profile.runs < kFewestRuns ||
         (profile.runs < kMostRuns && holds_on_all_ranks(clock.seconds() < seconds))) {
    workload.enqueue();
    ++profile.runs;
  }
  executor.set_observer({});
  executor.finish();
  for (std::size_t row = 0; row < samples.size(); ++row) {
    std::vector<double>& times = samples[row];
    times.resize(profile.runs);
    std::ranges::sort(times);
    profile.layers[row].seconds = times[times.size() / 2];
    profile.layers[row].mean_seconds = std::reduce(times.begin(), times.end()) / profile.runs;
  }
  return profile;
}

DeviceLimits measure_limits(const std::shared_ptr<Backend>& backend,
                            const BuildSettings& settings) {
  const Capabilities capabilities = backend->capabilities();
  const std::int64_t side = !capabilities.optimizes            ? 128
                            : backend->info().uses_host_memory ? 768
                                                               : 4096;
  const DataType type = capabilities.gains_from_half
                            ? policy_of(settings).storage_type.value_or(DataType::float32)
                            : DataType::float32;
  const Tensor matrix = halves(type, {side, side});
  const double product_seconds =
      least_seconds(backend, settings.tf32, matrix,
                    [&](Builder& b, Value x) { return b.matmul(x, b.constant(matrix)); });

  // Beyond the last cache, as far as that is quick to measure.
  const auto bytes = std::clamp<std::int64_t>(2 * backend->info().cache_bytes, 16 << 20, 128 << 20);
  const double sum_seconds = least_seconds(backend, false, halves(DataType::float32, {bytes / 4}),
                                           [](Builder& b, Value x) { return b.add(x, 1.0); });
  return {2 * static_cast<double>(side * side * side) / product_seconds,
          2 * static_cast<double>(bytes) / sum_seconds};
}

}  // namespace tinforge
