#pragma once

#include <memory>

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/gpu_target.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cuda {

/// For a GPU that is elsewhere: compiles the kernels into `tuning_cache`. The tactic packs weights
/// and knows its scratch memory, but cannot be launched.
std::unique_ptr<Tactic> make_unloaded_tactic(const GpuTarget& target, KernelSpec spec,
                                             TuningCache& tuning_cache);

}  // namespace tinforge::cuda
