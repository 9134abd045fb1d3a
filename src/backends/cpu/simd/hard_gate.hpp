#pragma once

#include "backends/cpu/simd/kernels.hpp"

namespace tinforge::cpu {

/// x * clamp(x * slope + offset, low, high), as HardSwish is.
struct HardGate {
  float slope;
  float offset;
  float low;
  float high;
};

/// `x` is float32, and a splat only if there is one column.
void apply_hard_gate(HardGate gate, Tile x, Tile result, TileSize size);

}  // namespace tinforge::cpu
