// A superinstruction of the tile interpreter: a `mul` step that holds a HardGate as its value. It
// rounds as its five steps do.

#include "backends/cpu/program/hard_gates.hpp"

#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

std::optional<HardGate> match_hard_gate(const std::vector<Instruction>& steps, int x, int gate) {
  // If the step is `opcode` with a constant, gives that and moves to the other operand.
  const auto take = [&](Opcode opcode, float& constant) {
    const Instruction& step = steps[gate];
    if (gate == x || step.kind != Instruction::Kind::compute || step.opcode != opcode) return false;
    for (const int side : {1, 0}) {
      const Instruction& operand = steps[step.operands[side]];
      if (operand.kind != Instruction::Kind::constant) continue;
      constant = operand.value.values<float>()[0];
      gate = step.operands[1 - side];
      return true;
    }
    return false;
  };
  HardGate found{.slope = 1};
  if (!take(Opcode::min, found.high) || !take(Opcode::max, found.low) ||
      !take(Opcode::add, found.offset))
    return std::nullopt;
  take(Opcode::mul, found.slope);
  return gate == x && found.low <= found.high ? std::optional(found) : std::nullopt;
}

}  // namespace

Program with_hard_gates(Program program) {
  for (Instruction& step : program.steps) {
    if (step.kind != Instruction::Kind::compute || step.opcode != Opcode::mul ||
        step.type != DataType::float32)
      continue;
    for (const int side : {0, 1}) {
      const int x = step.operands[side];
      const auto gate = match_hard_gate(program.steps, x, step.operands[1 - side]);
      if (!gate) continue;
      step.operands = {x, x};
      step.value =
          float_tensor(DataType::float32, {4}, {gate->slope, gate->offset, gate->low, gate->high});
      break;
    }
  }
  return program;
}

std::optional<HardGate> hard_gate_of(const Instruction& step) {
  if (step.kind != Instruction::Kind::compute || step.value.size() != 4) return std::nullopt;
  const auto values = step.value.values<float>();
  return HardGate{values[0], values[1], values[2], values[3]};
}

}  // namespace tinforge::cpu
