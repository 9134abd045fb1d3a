#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/team.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// The tactics worth timing for the layer, the likeliest first. There is always one.
std::vector<TacticConfig> list_tactics(const Layer& layer, const TacticContext& context);
/// Throws UnsupportedError if no family of the config's name suits the layer.
std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                    const TacticContext& context, Team team);

}  // namespace tinforge::cpu
