#pragma once

#include "cli/command.hpp"

namespace tinforge {

/// --plugins.
void add_plugins_flag(Command command, Words& paths);

}  // namespace tinforge
