#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>

namespace tinforge {

/// How much of a plan's weights stays on the device. The rest is copied there for each launch.
struct WeightBudget {
  double share = 1;
  std::uint64_t bytes = std::numeric_limits<std::uint64_t>::max();
};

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
