#pragma once

#include "jit/engine_core.hpp"

#pragma GCC visibility push(default)

// Engines that were calibrated on made-up inputs. Other data would be clipped or rounded to
// nothing.
namespace tinforge {

bool is_only_for_timing(const BuildSettings& settings, const Findings& findings);

std::string digest_of_sample(const TensorMap& inputs);

/// Throws InputError if the engine is only for timing, unless `inputs` are among those that it was
/// calibrated on. Null stands for inputs that the host cannot see.
void require_calibrated_for(const EngineCore& engine, const TensorMap* inputs);

}  // namespace tinforge

#pragma GCC visibility pop
