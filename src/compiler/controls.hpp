#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "runtime/load.hpp"

namespace tinforge {

/// Tactic ids by layer name.
using TacticReplay = std::map<std::string, std::uint64_t>;

/// What steers one build without being a setting of its engine: no key and no file holds it.
struct CompileControls {
  /// With one, every layer gets the tactic that it names, and nothing is timed.
  std::optional<TacticReplay> replay;
  /// Makes it an error that a layer's tactics would have to be timed.
  bool forbids_timing = false;
  WeightBudget weight_budget;
  /// The plan will run only once.
  bool runs_once = false;
};

}  // namespace tinforge
