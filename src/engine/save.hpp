#pragma once

#include <string>

#include "engine/engine_file.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

/// What its file would hold. The weights are shared, not copied.
EngineFile file_of(const EngineCore& engine);

/// As `Engine::save`. A stripped engine opens only with weights to refit it from.
void save_engine(const EngineCore& engine, const std::string& path, bool strips_weights);

}  // namespace tinforge
