#pragma once

#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {

/// The ways worth timing to share a fused layer among threads; program.cpp explains the parameters.
Configs list_program_configs(const Layer& layer, const TacticContext& context,
                             const GpuTarget& target);

}  // namespace tinforge::cuda
