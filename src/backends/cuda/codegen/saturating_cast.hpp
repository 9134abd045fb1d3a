#pragma once

#include <optional>
#include <string>

#include "ir/program.hpp"

namespace tinforge::cuda {

/// Steps that one saturating instruction does: rounding, clamping and casting to a byte.
struct SaturatingCast {
  int source;
  /// A quantiser from kernels/quantize.cuh.
  std::string quantizer;
};

/// The one that ends with `step`, if any.
std::optional<SaturatingCast> saturating_cast_of(const Program& program, int step);

}  // namespace tinforge::cuda
