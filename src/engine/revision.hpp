#pragma once

#include "engine/engine_file.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

/// An engine file that is being opened.
struct Reopening {
  const EngineFile& file;
  /// Its source with the weights and plugins to be used.
  const Source& source;
  const EngineOptions& options;
  const BuildContext& context;
};

/// What to build from it.
struct Revision {
  /// The file's, with the options that are given in their place.
  BuildSettings settings;
  /// Those of the file's that still hold.
  Findings findings;
  /// Whether calibration or the guard must run.
  bool needs_checking = false;
};

/// Throws InputError if they must, but lack the real inputs that the engine's ranges or its largest
/// error were for.
Revision revise(const Reopening& reopening);

}  // namespace tinforge
