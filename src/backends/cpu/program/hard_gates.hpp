#pragma once

#include <optional>

#include "backends/cpu/simd/hard_gate.hpp"
#include "ir/program.hpp"

namespace tinforge::cpu {

/// Makes each HardGate one step, which only a TileProgram can run. The steps that it replaces stay,
/// unread. `program` comes from `with_explicit_casts`.
Program with_hard_gates(Program program);
/// That of such a step, which applies to its first operand.
std::optional<HardGate> hard_gate_of(const Instruction& step);

}  // namespace tinforge::cpu
