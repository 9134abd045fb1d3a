#pragma once

#include "cli/common/command.hpp"

namespace tinforge {

/// `plugin` and its verbs.
void add_plugin(Command root);

}  // namespace tinforge
