#pragma once

#include <string>

#include "backends/cuda/gpu_target.hpp"
#include "base/tuning_cache.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cuda {

/// The cubin of a source that includes no header: from `tuning_cache`, or compiled and put there.
/// It needs no GPU, and NVRTC only if it compiles.
std::string compile_kernels(const std::string& source, const GpuTarget& target,
                            TuningCache& tuning_cache);

}  // namespace tinforge::cuda

#pragma GCC visibility pop
