#pragma once

#include "compiler/knobs.hpp"
#include "jit/engine_core.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What a sweep found best for this graph, device and settings, whatever their own knobs are.
Knobs find_tuned_knobs(Cache& cache, const Source& source, BuildSettings settings,
                       const Backend& backend);

/// Keeps the engine's knobs in its cache for later builds. Returns whether the cache took them.
bool store_tuned_knobs(const EngineCore& engine);

}  // namespace tinforge

#pragma GCC visibility pop
