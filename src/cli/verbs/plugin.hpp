#pragma once

#include "cli/common/command.hpp"

namespace tinforge {

/// `plugin` and its verbs.
void add_plugin(Command root);
/// --plugins.
void add_plugins_flag(Command command, Words& paths);

}  // namespace tinforge
