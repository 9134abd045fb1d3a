#pragma once

#include <optional>

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

/// The mask's loops that walk one of its four axes.
Axes loops_along(const MaskProgram& mask, int axis);

/// Prints `mask_bits`, which computes a boolean step of the mask for 32 keys at a time, and returns
/// that step. It prints nothing if no step suits.
std::optional<int> print_mask_bits(KernelSource& source, const Layer& layer,
                                   const MaskProgram& mask);

}  // namespace tinforge::cuda
