#pragma once

#include "jit/engine_core.hpp"

namespace tinforge {

/// Throws InputError for a layer precision that the settings do not permit.
void check_requests(const BuildSettings& settings);

/// Warns of each layer precision that the engine does not follow, or that names no node. If they
/// must be obeyed, throws InputError.
void verify_requests(const EngineCore& engine);

}  // namespace tinforge
