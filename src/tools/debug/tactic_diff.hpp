#pragma once

#include <set>

#include "formats/tactics_json.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Each layer's choices in any of some replays.
struct TacticsSeen {
  int replays = 0;
  std::map<std::string, std::set<TacticRecord>> by_layer;
};

/// Reads a replay, or all those below a folder. Other files there are skipped with a warning.
TacticsSeen gather_tactics(const std::string& path);
/// The choices that only bad replays have.
TacticsSeen only_in_bad(const TacticsSeen& good, TacticsSeen bad);

}  // namespace tinforge

#pragma GCC visibility pop
