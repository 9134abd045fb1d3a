#pragma once

#include <string>

#include "base/tuning_cache.hpp"
#include "compiler/controls.hpp"
#include "tinforge/options.hpp"

namespace tinforge {

class EngineCore;

/// Throws FileError.
TacticReplay read_tactic_replay(const std::string& path);

/// A file that is missing, damaged or of another kind counts as empty, with a message.
TuningEntries read_timing_cache(const std::string& path);

/// Writes the tactics and the timing cache that `options` asks for.
void save_choices(const EngineCore& engine, const TacticOptions& options);

}  // namespace tinforge
