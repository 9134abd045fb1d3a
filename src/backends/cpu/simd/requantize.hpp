#pragma once

// The chain that follows most 8-bit GEMMs, as straight code: it gives the same bytes as the
// chain's links do one by one, in about half the time.

#include "backends/cpu/simd/chain.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cpu {

/// byte(round(clamp(max(accumulators + residual, floor) * gain, low, high))).
struct Requantization {
  /// float(integers) * scale + bias.
  struct Term {
    Link load;
    Tile scale;
    Tile bias;
  };
  /// Of int32.
  Term accumulators;
  /// Absent if its load has no data.
  Term residual;
  float floor;
  Tile gain;
  float low;
  /// Below 2^31. No bound is NaN.
  float high;
  Tile output;
};

/// The columns are a multiple of the chain kernel's lanes.
void requantize(const Requantization& job, TileSize size);

}  // namespace tinforge::cpu

#pragma GCC visibility pop
