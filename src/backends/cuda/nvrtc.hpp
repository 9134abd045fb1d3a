#pragma once

#include <string>

#include "backends/cuda/gpu_target.hpp"
#include "base/tuning_cache.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cuda {

/// The cubin of a source that includes no header: from `tuning_cache`, or compiled and put there.
/// It is PTX where a GPU stands in for the target, or NVRTC does not know it. It needs no GPU, and
/// NVRTC only if it compiles.
std::string compile_kernels(const std::string& source, const GpuTarget& target,
                            TuningCache& tuning_cache);

/// Such as "13.0". Throws DeviceError if NVRTC cannot compile.
std::string nvrtc_version();

}  // namespace tinforge::cuda

#pragma GCC visibility pop
