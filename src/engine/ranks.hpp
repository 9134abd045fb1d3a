#pragma once

#include "frontend/source.hpp"

/// What opening an engine must mind when its model has collectives.
namespace tinforge {

/// The ranks that it is built for: 0 without collectives, and 1 without a launcher.
int ranks_of(const Source& source);
/// Joins the job, if the source needs one, and gives this rank its GPU and its share of the cores
/// where the options leave those open.
EngineOptions options_for_rank(const Source& source, EngineOptions options);

}  // namespace tinforge
