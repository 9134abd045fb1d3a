#pragma once

#include <string>

#include "base/tuning_cache.hpp"
#include "compiler/controls.hpp"

namespace tinforge {

class EngineCore;

/// Options of an open that only Tinforge's own tools give. An empty path means none.
struct BuildControls {
  /// Files in Polygraphy's JSON. A replayed build neither reads nor writes the cache.
  std::string load_tactics;
  std::string save_tactics;
  /// Saving adds to what the file holds.
  std::string load_timing_cache;
  std::string save_timing_cache;
  bool fails_on_timing_cache_miss = false;
  bool ignores_tuned_knobs = false;
  WeightBudget weight_budget;
};

/// Reads the tactics to replay. Throws FileError.
CompileControls compile_controls(const BuildControls& controls);

/// A file that is missing, damaged or of another kind counts as empty, with a message.
TuningEntries read_timing_cache(const std::string& path);

/// Writes the tactics and the timing cache that `controls` asks for.
void save_choices(const EngineCore& engine, const BuildControls& controls);

}  // namespace tinforge
