#pragma once

#include "jit/context_core.hpp"

namespace tinforge {

/// Runs a float32 engine of the CPU, and widens each layer whose result, or whose operand among the
/// model's inputs, is too large for float16.
void widen_overflows(ContextCore& in_float32, const TensorMap& inputs, Widenings& widenings);

}  // namespace tinforge
