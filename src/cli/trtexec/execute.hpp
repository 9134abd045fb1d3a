#pragma once

#include "cli/trtexec/options.hpp"

/// The tool's two jobs. Each throws for a failure.
namespace tinforge::trtexec {

/// Builds or loads one engine, and runs it.
void execute(const Options& options);

/// Searches routes, or lists them. Reports that the flags ask for are of the winner.
void tune(Options options);

}  // namespace tinforge::trtexec
