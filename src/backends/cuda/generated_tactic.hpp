#pragma once

#include <memory>

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/device.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cuda {

/// Compiles the kernels, unless `tuning_cache` has them, and loads them.
std::unique_ptr<Tactic> make_generated_tactic(const Device& device, const Layer& layer,
                                              KernelSpec spec, TuningCache& tuning_cache);

}  // namespace tinforge::cuda
