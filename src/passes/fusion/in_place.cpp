// In-place updates by liveness analysis: where a scatter's data dies with it, the layers that write
// the data write the scatter's output instead. It assumes nothing of values.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "passes/fusion/fusion.hpp"

namespace tinforge {

void write_in_place(LayerGraph& graph) {
  const std::size_t count = graph.buffers.size();
  std::vector<int> last_reader(count, -1);
  for (int index = 0; index < std::ssize(graph.layers); ++index) {
    for (const Operand& input : graph.layers[index].inputs) last_reader[input.buffer] = index;
  }
  std::vector<int> first_writer(count, -1);
  std::vector<int> merged_into(count);
  std::iota(merged_into.begin(), merged_into.end(), 0);
  std::vector<int> merged;
  // The output's sizes and memory may not exist before a host step.
  int last_host_step = -1;
  for (int index = 0; index < std::ssize(graph.layers); ++index) {
    Layer& layer = graph.layers[index];
    if (layer.is_host_step()) last_host_step = index;
    for (const Operand& output : layer.outputs) {
      if (first_writer[output.buffer] < 0) first_writer[output.buffer] = index;
    }
    if (!layer.as<op::Scatter>()) continue;
    const int data = layer.inputs[0].buffer;
    const Buffer& buffer = graph.buffers[data];
    layer.is_in_place = buffer.kind == Buffer::Kind::activation && last_reader[data] == index &&
                        first_writer[data] > last_host_step &&
                        std::ranges::count(layer.inputs, data, &Operand::buffer) == 1 &&
                        buffer.type.dtype == layer.outputs[0].dtype &&
                        product(buffer.type.shape) == product(layer.outputs[0].shape);
    if (!layer.is_in_place) continue;
    merged_into[data] = layer.outputs[0].buffer;
    merged.push_back(data);
  }
  // A chain of scatters ends up in the last one's output.
  for (const int data : std::views::reverse(merged))
    merged_into[data] = merged_into[merged_into[data]];
  for (Layer& layer : graph.layers) {
    for (auto* operands : {&layer.inputs, &layer.outputs}) {
      for (Operand& one : *operands) one.buffer = merged_into[one.buffer];
    }
  }
}

}  // namespace tinforge
