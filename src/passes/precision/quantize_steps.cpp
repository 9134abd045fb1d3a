// Finds the quantise steps in fused programs, and which of them feed an 8-bit matmul. Those
// programs may use approximate arithmetic, on the assumption that an error of one quantisation step
// is acceptable.

#include "passes/precision/quantize_steps.hpp"

#include <algorithm>
#include <ranges>

namespace tinforge {
namespace {

bool is_step(const Instruction& step, Opcode opcode) {
  return step.kind == Instruction::Kind::compute && step.opcode == opcode;
}

// A quantise step is a conversion to float8, or a cast to a byte of something that was rounded.
std::int64_t count_quantize_steps(const Program& program) {
  std::vector<bool> is_rounded;
  std::int64_t count = 0;
  for (const Instruction& step : program.steps) {
    const bool follows =
        std::ranges::any_of(step.operands, [&](int operand) { return is_rounded[operand]; });
    const bool ends = is_step(step, Opcode::to_float8) ||
                      (follows && is_step(step, Opcode::cast) && is_byte(step.type));
    count += ends ? 1 : 0;
    is_rounded.push_back(!ends && (follows || is_step(step, Opcode::round)));
  }
  return count;
}

// For each layer, whether it quantises the operand of an 8-bit matmul or convolution.
std::vector<bool> find_absorbed(const LayerGraph& graph) {
  std::vector<bool> is_multiplied(graph.buffers.size());
  std::vector<bool> is_absorbed(graph.layers.size());
  for (std::size_t index = graph.layers.size(); index-- > 0;) {
    const Layer& layer = graph.layers[index];
    if (is_8_bit_matmul(layer)) is_multiplied[layer.inputs[0].buffer] = true;
    const auto is_operand = [&](const Operand& output) -> bool {
      return is_multiplied[output.buffer];
    };
    if ((!layer.program && !layer.as<op::Pool>()) ||
        std::ranges::none_of(layer.outputs, is_operand))
      continue;
    is_absorbed[index] = layer.program && count_quantize_steps(*layer.program) > 0;
    // A layer that only pads, pools or rearranges quantised values passes them on.
    for (const Operand& input : layer.inputs) {
      if (!is_absorbed[index]) is_multiplied[input.buffer] = true;
    }
  }
  return is_absorbed;
}

}  // namespace

std::int64_t count_unabsorbed_pairs(const LayerGraph& graph) {
  std::int64_t count = 0;
  for (const Layer& layer : graph.layers)
    count += layer.program ? count_quantize_steps(*layer.program) : 0;
  return count - std::ranges::count(find_absorbed(graph), true);
}

void permit_approximation(LayerGraph& graph) {
  const std::vector<bool> is_absorbed = find_absorbed(graph);
  for (std::size_t index = 0; index < is_absorbed.size(); ++index) {
    std::optional<Program>& program = graph.layers[index].program;
    if (is_absorbed[index]) program->may_approximate = !has_jumps_beside_quantize(*program);
  }
}

bool has_jumps_beside_quantize(const Program& program) {
  return std::ranges::any_of(program.steps, [&](const Instruction& step) {
    return is_jump(program, step) && step.opcode != Opcode::round && !is_byte(step.type);
  });
}

bool only_quantizes(const Layer& layer) {
  const auto is_costly = [](const Instruction& step) {
    return step.kind == Instruction::Kind::compute && is_expensive(step.opcode) &&
           step.opcode != Opcode::div;
  };
  return !layer.anchor && layer.program->may_approximate && layer.program->row_axes == 0 &&
         std::ranges::count(layer.inputs, false, &Operand::is_constant) == 1 &&
         std::ranges::none_of(layer.program->steps, is_costly);
}

}  // namespace tinforge
