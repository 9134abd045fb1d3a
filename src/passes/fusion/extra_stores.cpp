// Multi-output fusion: a layer that only quantises or casts a program's result becomes one more
// store of that program, which saves a launch and a read. A cast joins only a float32 result, so
// that it rounds once either way.
#include <algorithm>

#include "passes/fusion/epilogues.hpp"
#include "passes/fusion/fusion.hpp"
#include "passes/precision/quantize_steps.hpp"

namespace tinforge {
namespace {

// One that checks its range stays apart, so that an overflow names the layer that reads it.
bool only_casts(const Layer& layer) {
  return layer.program->steps.size() == 1 && layer.inputs.size() == 1 &&
         !layer.inputs[0].is_constant && layer.inputs[0].dtype == DataType::float32 &&
         is_half(layer.outputs[0].dtype);
}

bool fills_output_in_order(const Layer& layer) {
  const Program& program = *layer.program;
  return !program.stores_per_row && layer.outputs[0].offset == 0 &&
         program.store == Affine{0, dense_strides(program.extents)} &&
         product(program.extents) == product(layer.outputs[0].shape);
}

// Appends the reader's program, which is in the form of an epilogue of one or two axes.
void add_store(Layer& producer, const Program& conversion, const Layer& reader) {
  Program& program = *producer.program;
  const int result = static_cast<int>(program.steps.size()) - 1;
  const Shape rows = dense_strides(Shape(program.extents.begin(), program.extents.end() - 1));
  std::vector<int> places;
  for (Instruction step : conversion.steps) {
    const bool is_result = step.kind == Instruction::Kind::anchor;
    places.push_back(is_result ? result : static_cast<int>(program.steps.size()));
    if (is_result) continue;
    for (int& operand : step.operands) operand = places[operand];
    if (step.guard != Instruction::kNone) step.guard = places[step.guard];
    if (!step.affine.strides.empty()) {
      Shape strides;
      for (const Dim& count : rows)
        strides.push_back(conversion.rank() > 1 ? count * step.affine.strides[0] : 0);
      strides.push_back(step.affine.strides.back());
      step.affine.strides = strides;
    }
    if (step.kind == Instruction::Kind::load) {
      producer.inputs.push_back(reader.inputs[step.input]);
      step.input = static_cast<int>(producer.inputs.size()) - 1;
    }
    program.steps.push_back(std::move(step));
  }
  program.extra_stores.push_back(places.back());
  // The first result stays the last step.
  program.steps.push_back({.kind = Instruction::Kind::compute,
                           .type = program.steps[result].type,
                           .operands = {result}});
  program.may_approximate |= conversion.may_approximate;
  producer.outputs.push_back(reader.outputs[0]);
}

}  // namespace

void attach_extra_stores(LayerGraph& graph) {
  std::vector<int> producers(graph.buffers.size(), -1);
  std::vector<bool> is_absorbed(graph.layers.size());
  for (int index = 0; index < std::ssize(graph.layers); ++index) {
    const Layer& layer = graph.layers[index];
    // No output moves back across a host step: its memory or its sizes may not exist until after
    // it.
    if (layer.is_host_step()) std::ranges::fill(producers, -1);
    if (layer.anchor || !fills_output_in_order(layer)) continue;
    const bool quantizes = only_quantizes(layer);
    if (!quantizes && !only_casts(layer)) {
      producers[layer.outputs[0].buffer] = index;
      continue;
    }
    const auto input = std::ranges::find(layer.inputs, false, &Operand::is_constant);
    if (producers[input->buffer] < 0 || input->offset != 0 || !can_be_epilogue(layer)) continue;
    Layer& producer = graph.layers[producers[input->buffer]];
    if (quantizes && has_jumps_beside_quantize(*producer.program)) continue;
    const auto conversion = as_epilogue(
        *layer.program, static_cast<int>(input - layer.inputs.begin()), producer.program->extents);
    if (!conversion || conversion->rank() > 2 ||
        conversion->store != Affine{0, dense_strides(conversion->extents)}) {
      continue;
    }
    add_store(producer, *conversion, layer);
    is_absorbed[index] = true;
  }
  erase_layers(graph, is_absorbed);
}

}  // namespace tinforge
