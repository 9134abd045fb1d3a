#pragma once

// The members of the family `sequence`. Their chains start with `Element` and `Widened`, the first
// input's types in memory and in registers.

#include "backends/cuda/gpu_target.hpp"
#include "backends/cuda/tactics/kernel_chain.hpp"

namespace tinforge::cuda {

void add_cumulative(KernelChain& chain, const Layer& layer, const GpuTarget& target);
void add_scatter(KernelChain& chain, const Layer& layer, const GpuTarget& target);

/// Declares `identity()` and `combine(x, y)`.
void print_combiner(KernelSource& source, ReduceKind kind, DataType type);

}  // namespace tinforge::cuda
