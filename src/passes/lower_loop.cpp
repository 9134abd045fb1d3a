// Destructive updates of loop-carried values, so that a trip costs only what it changes: a value
// that a trip appends to grows where it lies, and one that it scatters into is updated there. It
// assumes nothing of values.

#include "passes/lower_loop.hpp"

#include <algorithm>

#include "ir/folding.hpp"
#include "passes/rewriter.hpp"

namespace tinforge {
namespace {

using CarryMode = op::Loop::Carry::Mode;

// The axis along which `after` is `before` and one more part, which then follows it in memory.
std::optional<int> appending_axis(Value before, Value after) {
  const auto* concat = after.as<op::Concat>();
  if (concat == nullptr || after.node().inputs.size() != 2 || after.input(0) != before ||
      product({before.shape().begin(), before.shape().begin() + concat->axis}) != 1) {
    return std::nullopt;
  }
  return concat->axis;
}

// Where a scatter is the last to read the input and makes the output, both may be one memory.
bool scatter_in_place(LayerGraph& body, int port) {
  const int before = body.inputs[port].buffer;
  const int after = body.outputs[port].buffer;
  Layer* last_reader = nullptr;
  for (Layer& layer : body.layers) {
    if (std::ranges::count(layer.inputs, before, &Operand::buffer) == 0) continue;
    // The result of control flow may be its operand's memory.
    if (!layer.subgraphs.empty()) return false;
    last_reader = &layer;
  }
  if (last_reader == nullptr || !last_reader->as<op::Scatter>() ||
      last_reader->inputs[0].buffer != before || last_reader->outputs[0].buffer != after ||
      std::ranges::count(last_reader->inputs, before, &Operand::buffer) != 1 ||
      body.inputs[port].type != body.outputs[port].type) {
    return false;
  }
  return last_reader->is_in_place = true;
}

}  // namespace

LayerGraph lower_loop(op::Loop& loop, const PassOptions& options) {
  loop.carries.assign(loop.carried, {});
  if (!options.capabilities.optimizes) return to_layers(*loop.body, options);
  Graph body = Rewriter::apply(*loop.body, options.capabilities);
  loop.is_counted = known_sizes(body.outputs[0].value) == Shape{1};
  for (int i = 0; i < loop.carried; ++i) {
    Value& after = body.outputs[i + 1].value;
    if (const std::optional<int> axis = appending_axis(body.inputs[i + 1].value, after)) {
      loop.carries[i] = {CarryMode::appended, *axis};
      after = after.input(1);
    }
  }
  LayerGraph layers = to_layers(body, options);
  for (int i = 0; i < loop.carried; ++i) {
    CarryMode& mode = loop.carries[i].mode;
    if (mode == CarryMode::replaced && scatter_in_place(layers, i + 1)) mode = CarryMode::in_place;
  }
  return layers;
}

}  // namespace tinforge
