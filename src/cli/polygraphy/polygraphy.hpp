#pragma once

#include "cli/common/command.hpp"
#include "tinforge/options.hpp"

/// What Polygraphy has beyond the verbs' own flags and output.
namespace tinforge {

/// Runs a verb between Polygraphy's RUNNING line and its PASSED or FAILED line, where it has them.
int run_with_summary(const Words& verbs, const Command::Action& action);

/// Its other spellings for building, and its flags that Tinforge does not need or cannot follow.
void add_polygraphy_build_flags(Command command, EngineOptions& engine);

/// A hidden flag, with any values, that only gives a notice with the `reason`.
void add_needless_flag(Command command, const std::string& names, const std::string& reason,
                       bool has_values = false);

}  // namespace tinforge
