#pragma once

#include "engine/accuracy/workbench.hpp"

namespace tinforge {

/// Builds the engine with these settings, tuned.
using Build = std::function<std::shared_ptr<EngineCore>(const BuildSettings& settings)>;

/// Builds an engine whose error on the samples is within `guard`'s limit, and that has no new NaNs
/// or infinities. Its findings hold the errors and the widenings. Throws Error if the limit cannot
/// be met.
std::shared_ptr<EngineCore> build_guarded(const Workbench& bench, const Guard& guard,
                                          const Samples& samples, BuildSettings settings,
                                          const Build& build);

}  // namespace tinforge
