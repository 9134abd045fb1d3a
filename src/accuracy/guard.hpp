#pragma once

#include "accuracy/judge.hpp"

namespace tinforge {

/// Builds the engine with these settings, tuned.
using Build = std::function<std::shared_ptr<EngineCore>(const BuildSettings& settings)>;

/// Told the error of an engine that misses its bound, before anything is widened. It may throw.
using FailureHandler = std::function<void(const Judge& judge, double error)>;

/// The largest error that an engine may have unless another is asked for.
double default_max_error(const Source& source, const BuildSettings& settings);

/// Builds an engine whose error on the samples is within the bound of the settings' findings, and
/// that has no new NaNs or infinities. Its findings hold the errors and the widenings. Throws Error
/// if the bound cannot be met.
std::shared_ptr<EngineCore> build_guarded(const Workbench& bench, const Guard& guard,
                                          const Samples& samples, BuildSettings settings,
                                          const Build& build, const FailureHandler& on_failure);

}  // namespace tinforge
