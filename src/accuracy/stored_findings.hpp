#pragma once

#include "engine/engine_file.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

/// An engine file that is being opened.
struct Reopening {
  /// With the weights to be used, and with no choices if it is being re-targeted.
  const EngineFile& file;
  /// Its source before any refit.
  const Source& as_built;
  const EngineOptions& options;
  std::shared_ptr<Backend> device;
  std::shared_ptr<Cache> cache;
};

/// Drops those of the file's findings, in `settings`, that no longer hold. Returns whether
/// calibration or the guard must run. Throws InputError if they must, but lack the real inputs that
/// the engine's ranges or its largest error were for.
bool revise_findings(const Reopening& reopening, BuildSettings& settings);

}  // namespace tinforge
