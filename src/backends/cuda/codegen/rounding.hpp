#pragma once

#include <optional>
#include <string>

#include "ir/program.hpp"

namespace tinforge::cuda {

/// Steps that one saturating instruction does: rounding, clamping and casting to a byte.
struct Rounding {
  int source;
  /// A kind from kernels/codes.cuh.
  std::string codes;
};

/// The rounding that ends with `step`, if any.
std::optional<Rounding> rounding_of(const Program& program, int step);

}  // namespace tinforge::cuda
