#pragma once

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

void print_combiner(KernelSource& source, ReduceKind kind, DataType type);
KernelSpec scatter(KernelSource& source, const op::Scatter& kind, const Layer& layer);

}  // namespace tinforge::cuda
