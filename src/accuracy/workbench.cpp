#include "accuracy/workbench.hpp"

#include <cmath>

#include "accuracy/generate.hpp"
#include "base/convert.hpp"

namespace tinforge {
namespace {

// Every engine that is run only to measure or to calibrate is made here.
std::shared_ptr<EngineCore> trial_engine(const Source& source, BuildSettings settings,
                                         Findings findings, BuildContext context) {
  settings.optimization_level = 0;
  settings.profiles.clear();
  settings.workspace_limit.reset();
  return std::make_shared<EngineCore>(source, std::move(settings), std::move(findings),
                                      std::move(context));
}

// Real values are rarely near their extremes. Uniform ones would overrun the calibrated ranges.
Tensor stretched(const Tensor& unit, Interval interval) {
  std::vector<double> values = to_vector<double>(unit);
  for (double& x : values)
    x = std::lerp(interval.low, interval.high, 0.5 + 4 * std::pow(x - 0.5, 3));
  return float_tensor(unit.type(), unit.shape(), values);
}

}  // namespace

std::shared_ptr<EngineCore> Workbench::on_device(Findings findings, const ShapeMap& shapes,
                                                 GraphEdit edit) const {
  BuildSettings own = settings;
  own.input_shapes = shapes;
  return trial_engine(
      source, std::move(own), std::move(findings),
      {.backend = device, .cache = cache, .choices = choices, .edit = std::move(edit)});
}

std::shared_ptr<EngineCore> Workbench::in_float32(const ShapeMap& shapes, GraphEdit edit,
                                                  bool runs_once) const {
  return trial_engine(source, {.input_shapes = shapes, .skip_padding = settings.skip_padding}, {},
                      {.backend = host,
                       .cache = cache,
                       .controls = {.runs_once = runs_once},
                       .edit = std::move(edit)});
}

Samples Workbench::generate(int count, const InputIntervals& intervals) const {
  // Only the inputs' shapes matter, so each output is replaced by nothing to compute.
  const auto hollow = [](Graph& graph) {
    if (graph.inputs.empty()) return;
    for (Port& output : graph.outputs) output.value = graph.inputs[0].value;
  };
  const BuildSettings shapes{.optimization_level = 0,
                             .input_shapes = settings.input_shapes,
                             .profiles = settings.profiles};
  const EngineCore engine(source, shapes, {}, {.backend = host, .cache = cache, .edit = hollow});
  Samples samples;
  for (int seed = 1; seed <= count; ++seed) {
    TensorMap inputs = generate_inputs(engine, {}, seed);
    for (auto& [name, tensor] : inputs) {
      if (intervals.contains(name) && is_float(tensor.type()))
        tensor = stretched(tensor, intervals.at(name));
    }
    samples.add(inputs);
  }
  return samples;
}

void Workbench::report(std::string_view stage, std::size_t done, std::size_t total) const {
  if (progress) progress(stage, static_cast<int>(done), static_cast<int>(total));
}

std::shared_ptr<Backend> host_for(const std::shared_ptr<Backend>& device, int threads) {
  return device->info().name == "cpu" ? device : open_backend("cpu", threads);
}

}  // namespace tinforge
