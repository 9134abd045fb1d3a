// Multi-output fusion into reductions: a program whose result a reducing program reads first, at
// the same points, becomes one more store of that program. This saves a launch and a read. The
// steps and their order stay, so it assumes nothing of values.

#include <algorithm>

#include <utility>
#include "passes/fusion/epilogues.hpp"
#include "passes/fusion/fusion.hpp"
#include "passes/fusion/step_list.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostMergedSteps = 48;

// Splits the loops of both until they are the same.
bool align_loops(Program& first, Program& second) {
  if (first.stores_per_row || second.stores_per_row) {
    return first.stores_per_row == second.stores_per_row && first.row_axes == second.row_axes &&
           first.extents == second.extents;
  }
  if (first.row_axes > 0) return false;
  for (int back = 1; back <= std::min(first.rank(), second.rank()); ++back) {
    const Dim ours = first.extents.end()[-back];
    const Dim theirs = second.extents.end()[-back];
    if (ours == theirs || split_axis(first, first.rank() - back, theirs)) continue;
    if (!split_axis(second, second.rank() - back, ours)) return false;
    second.row_axes += back <= second.row_axes ? 1 : 0;
  }
  return first.extents == second.extents;
}

bool merge(Layer producer, Layer& reader) {
  Layer merged = reader;
  Program& first = *producer.program;
  Program& second = *merged.program;
  if (!align_loops(first, second) || first.store != second.store) return false;
  const int between = producer.outputs[0].buffer;
  merged.inputs.clear();
  StepList steps;
  int result = Instruction::kNone;
  // Returns where each step went, or nothing if one reads the producer's result elsewhere.
  const auto append = [&](const Program& program, const std::vector<Operand>& inputs) {
    std::vector<int> places;
    for (Instruction step : program.steps) {
      const bool is_load = step.kind == Instruction::Kind::load;
      if (is_load && inputs[step.input].buffer == between) {
        if (step.affine != first.store || !step.dependencies().empty()) return std::vector<int>();
        places.push_back(result);
        continue;
      }
      for (int& operand : step.operands) operand = places[operand];
      for (int* other : {&step.offset, &step.guard}) {
        if (*other != Instruction::kNone) *other = places[*other];
      }
      if (is_load) {
        const Operand& input = inputs[step.input];
        step.input =
            static_cast<int>(std::ranges::find(merged.inputs, input.buffer, &Operand::buffer) -
                             merged.inputs.begin());
        if (step.input == std::ssize(merged.inputs)) merged.inputs.push_back(input);
      }
      places.push_back(steps.add(std::move(step)));
    }
    return places;
  };
  result = append(first, producer.inputs).back();
  // Other readers see the result as it is stored.
  const int stored = result;
  if (const DataType type = producer.outputs[0].dtype; is_half(type))
    result = steps.cast(steps.cast(result, type), DataType::float32);
  const std::vector<int> places = append(second, reader.inputs);
  if (places.empty() || places.back() + 1 != std::ssize(steps)) return false;
  second.steps.clear();
  for (int step = 0; step < std::ssize(steps); ++step) second.steps.push_back(steps[step]);
  for (StoredStep& extra : second.extra_stores) extra.step = places[extra.step];
  second.extra_stores.push_back({stored, second.store});
  merged.outputs.push_back(producer.outputs[0]);
  merge_sources(merged.sources, producer.sources);
  reader = std::move(merged);
  return true;
}

}  // namespace

void merge_into_reductions(LayerGraph& graph) {
  std::vector<int> writers(graph.buffers.size());
  for (const Layer& layer : graph.layers) {
    for (const Operand& output : layer.outputs) ++writers[output.buffer];
  }
  // For each buffer, the program that has written it, while nothing has read it.
  std::vector<int> unread(graph.buffers.size(), -1);
  std::vector<bool> is_absorbed(graph.layers.size());
  for (int index = 0; index < std::ssize(graph.layers); ++index) {
    Layer& layer = graph.layers[index];
    if (layer.is_host_step()) std::ranges::fill(unread, -1);
    const bool reduces =
        !layer.anchor && layer.program->row_axes > 0 && !layer.program->may_approximate;
    for (const Operand& input : std::vector(layer.inputs)) {
      const int producer = std::exchange(unread[input.buffer], -1);
      if (reduces && producer >= 0) is_absorbed[producer] = merge(graph.layers[producer], layer);
    }
    if (!layer.anchor && layer.outputs.size() == 1 && writers[layer.outputs[0].buffer] == 1 &&
        layer.program->steps.size() <= kMostMergedSteps && !layer.program->may_approximate &&
        !has_functions(*layer.program)) {
      unread[layer.outputs[0].buffer] = index;
    }
  }
  erase_layers(graph, is_absorbed);
}

}  // namespace tinforge
