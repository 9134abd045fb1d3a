// Multi-output fusion: a pointwise layer becomes one more store of the layer that makes its latest
// input, which saves a launch and a read. It sees that input as it is stored, so this assumes
// nothing of values.

#include <algorithm>
#include <functional>

#include "passes/fusion/epilogues.hpp"
#include "passes/fusion/fusion.hpp"
#include "passes/fusion/layer_editor.hpp"
#include "passes/precision/quantize_steps.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostAbsorbedSteps = 32;
constexpr std::size_t kMostOutputs = 4;

// It is given the producer, the reader and the buffer between them, and may change the producer.
using Absorb = std::function<bool(Layer&, const Layer&, int)>;

void absorb_pointwise_layers(LayerGraph& graph, const Absorb& absorb) {
  std::vector<int> last_writers(graph.buffers.size(), -1);
  std::vector<bool> is_absorbed(graph.layers.size());
  // No output moves back across a host step: its memory or its sizes may not exist until after it.
  int last_host_step = -1;
  for (int index = 0; index < std::ssize(graph.layers); ++index) {
    const Layer& layer = graph.layers[index];
    if (layer.is_host_step()) last_host_step = index;
    int writer = index;
    if (can_be_epilogue(layer) && layer.outputs.size() == 1 && !layer.inputs.empty()) {
      const auto writer_of = [&](const Operand& input) { return last_writers[input.buffer]; };
      const Operand latest = std::ranges::max(layer.inputs, {}, writer_of);
      const int producer = writer_of(latest);
      const auto is_apart = [&](const Operand& input) {
        return input.buffer == latest.buffer || writer_of(input) < producer;
      };
      is_absorbed[index] = producer > last_host_step &&
                           std::ranges::all_of(layer.inputs, is_apart) &&
                           std::ranges::count(graph.layers[producer].outputs,
                                              layer.outputs[0].buffer, &Operand::buffer) == 0 &&
                           absorb(graph.layers[producer], layer, latest.buffer);
      if (is_absorbed[index]) writer = producer;
    }
    for (const Operand& output : layer.outputs)
      last_writers[output.buffer] = std::max(last_writers[output.buffer], writer);
  }
  erase_layers(graph, is_absorbed);
}

// One that checks its range stays apart, so that an overflow names the layer that reads it.
bool only_casts(const Layer& layer) {
  return layer.program->steps.size() == 1 && layer.inputs.size() == 1 &&
         layer.inputs[0].dtype == DataType::float32 && is_half(layer.outputs[0].dtype);
}

bool absorb_conversion(Layer& producer, const Layer& reader, int buffer) {
  if (producer.anchor || !fills_output_in_order(producer) || !fills_output_in_order(reader) ||
      producer.outputs[0].buffer != buffer ||
      !(only_quantizes(reader) ? !has_jumps_beside_quantize(*producer.program)
                               : only_casts(reader)))
    return false;
  LayerEditor editor(producer);
  const std::optional<StoredStep> store = editor.append(reader, buffer, false);
  if (!store || store->place != editor.store_of(buffer).place) return false;
  editor.add_store(*store, reader.outputs[0]);
  producer = editor.finish();
  return true;
}

// A layer with a 16-bit first result and no jumps approximates its functions.
bool keeps_accuracy_and_speed(const Layer& producer, const Layer& reader) {
  const auto jumps = [&](const Instruction& step) { return is_jump(*reader.program, step); };
  if (std::ranges::any_of(reader.program->steps, jumps))
    return !producer.program || !has_functions(*producer.program);
  return is_half(reader.outputs[0].dtype) || !has_functions(*reader.program);
}

// Whether the reader's accesses are as wide as the producer's.
bool keeps_vectors(const Program& program, std::size_t first_step, const StoredStep& store) {
  std::int64_t width = 8;
  while (!program.extents.back().is_multiple_of(width)) width /= 2;
  const auto is_whole = [&](const Affine& affine) {
    const auto is_aligned = [&](const Dim& size) { return size.is_multiple_of(width); };
    return affine.strides.back() == 1 && is_aligned(affine.offset) &&
           std::all_of(affine.strides.begin(), affine.strides.end() - 1, is_aligned);
  };
  return is_whole(store.place) &&
         std::ranges::all_of(std::span(program.steps).subspan(first_step),
                             [&](const Instruction& step) {
                               return step.kind != Instruction::Kind::load ||
                                      step.affine.strides.back() == 0 || is_whole(step.affine);
                             });
}

bool may_take_stores(const Layer& layer) {
  if (layer.anchor && !has_own_half_kernel(layer)) return false;
  const std::optional<Program>& program = layer.program;
  return layer.outputs.size() < kMostOutputs &&
         (!program ||
          (!program->stores_per_row && !program->may_approximate && program->pair_distance == 0));
}

}  // namespace

void attach_extra_stores(LayerGraph& graph) { absorb_pointwise_layers(graph, absorb_conversion); }

void absorb_readers(LayerGraph& graph, const PrecisionPolicy& policy) {
  absorb_pointwise_layers(graph, [&](Layer& producer, const Layer& reader, int buffer) {
    const Operand& output = reader.outputs[0];
    // The guard looks for overflows in a float32 build, and at first results alone.
    const bool has_16_bits = is_half(output.dtype) || is_half(producer.outputs[0].dtype);
    if (!has_16_bits || !may_take_stores(producer) || reader.program->may_approximate ||
        reader.program->steps.size() > kMostAbsorbedSteps ||
        graph.buffers[output.buffer].kind != Buffer::Kind::activation ||
        policy.widening_of(reader.sources) != policy.widening_of(producer.sources) ||
        !keeps_accuracy_and_speed(producer, reader))
      return false;
    LayerEditor editor(producer);
    const std::size_t first_step = editor.program().steps.size();
    const std::optional<StoredStep> store = editor.append(reader, buffer, true);
    if (!store || !keeps_vectors(editor.program(), first_step, *store)) return false;
    editor.add_store(*store, output);
    producer = editor.finish();
    if (!only_casts(reader)) merge_sources(producer.sources, reader.sources);
    return true;
  });
}

}  // namespace tinforge
