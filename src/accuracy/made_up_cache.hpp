#pragma once

#include <string>

#include "jit/engine_core.hpp"

#pragma GCC visibility push(default)

// Polygraphy writes a calibration cache from generated inputs too.
namespace tinforge {

/// False if the file is missing, blank or marked as made up. Throws FileError.
bool holds_ranges(const std::string& path);

/// Writes the engine's ranges, marked so that no later build takes them for a calibration.
void cache_made_up_ranges(const EngineCore& engine, const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
