#pragma once

#include "backends/cpu/simd/kernels.hpp"
#include "ir/program.hpp"

namespace tinforge::cpu {

/// Turns each long function of one 8-bit value, such as an activation between quantisers, into a
/// look-up: a cast of that value whose `value` holds a word for each of its 256 bit patterns. The
/// steps that it replaces stay, unused.
void tabulate_functions_of_bytes(Program& program);

inline bool is_look_up(const Instruction& step) {
  return step.kind == Instruction::Kind::compute && step.value.size() > 0;
}
void look_up(const Instruction& step, Tile bytes, Tile result, TileSize size);

}  // namespace tinforge::cpu
