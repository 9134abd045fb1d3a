#pragma once

#include "cli/common/command.hpp"

namespace tinforge {

/// Of the ranks that run a model with collectives by one command line, only the lowest will print
/// results and write the files that the line names.
void leave_results_to_first_rank(const Words& words);

}  // namespace tinforge
