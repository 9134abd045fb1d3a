#pragma once

#include "cli/command.hpp"
#include "toolkit/session.hpp"

namespace tinforge {

/// Knobs, tactic and timing files, refitting and weight streaming.
void add_control_flags(Command command, SessionOptions& session);

/// Throws FileError if the build would write a file that it cannot, or must not.
void check_saved_choices(const SessionOptions& session);

}  // namespace tinforge
