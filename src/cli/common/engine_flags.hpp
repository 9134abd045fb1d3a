#pragma once

#include "cli/common/model_flags.hpp"
#include "tools/session/model_file.hpp"

namespace tinforge {

/// The flags of a verb that builds engines from a model of any kind, which flags may edit first.
struct EngineFlags : ModelFlags {
  void add_to(Command command);
  /// The session's options, with the edited model as their source.
  SessionOptions load() const;

  ModelRequest request;
  OutputChoice engine_outputs;
  Words network_scripts;
  bool strips_weights = false;
};

}  // namespace tinforge
