#include "accuracy/overflow.hpp"

#include <algorithm>
#include <cmath>

namespace tinforge {
namespace {

// Half of float16's largest value leaves room for inputs unlike the samples.
constexpr float kLargest = 32752;

bool overflows(std::span<const float> values) {
  return std::ranges::any_of(values,
                             [](float x) { return std::isfinite(x) && std::abs(x) > kLargest; });
}

void widen(Widenings& widenings, const Layer& layer, Widening how) {
  if (layer.sources.empty()) return;
  Widening& widening = widenings[layer.anchor ? layer.sources.front() : layer.sources.back()];
  widening = std::max(widening, how);
}

}  // namespace

void widen_overflows(ContextCore& in_float32, const TensorMap& inputs, Widenings& widenings) {
  Executor& executor = in_float32.executor_for(inputs);
  const LayerGraph& graph = executor.plan().graph;
  for (const BufferPort& port : graph.inputs) {
    const Tensor& input = inputs.at(port.name);
    if (input.type() != DataType::float32 || !overflows(input.values<float>())) continue;
    for (const Layer& layer : graph.layers) {
      const auto operands = std::span(layer.inputs).first(layer.anchor_inputs);
      if (std::ranges::count(operands, port.buffer, &Operand::buffer) > 0) {
        widen(widenings, layer, Widening::whole);
      }
    }
  }
  executor.set_observer(
      [&](const Plan& plan, int index, const DeviceTensor& output, const auto& launch) {
        const Layer& layer = plan.graph.layers[index];
        if (layer.outputs[0].dtype != DataType::float32) return launch();
        // A layer may fill only a part of its output, whose rest holds others' values or nothing
        // yet.
        const std::span values(static_cast<float*>(output.data), element_count(output.shape));
        const std::vector<float> before(values.begin(), values.end());
        std::ranges::fill(values, 0.0F);
        launch();
        if (overflows(values)) widen(widenings, layer, Widening::result);
        std::ranges::copy(before, values.begin());
        launch();
      });
  in_float32.run(inputs);
  executor.set_observer({});
}

}  // namespace tinforge
