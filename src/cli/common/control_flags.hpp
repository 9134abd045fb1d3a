#pragma once

#include "cli/common/command.hpp"
#include "tools/session/session.hpp"

namespace tinforge {

/// Knobs, tactic and timing files, refitting and weight streaming.
void add_control_flags(Command command, SessionOptions& session);

/// A given flag for tactics, timings or weights, which only an engine can follow; or else empty.
std::string flag_that_needs_an_engine(const SessionOptions& session);

}  // namespace tinforge
