#pragma once

#include "cli/command.hpp"

namespace tinforge {

void add_tune(Command root);

}  // namespace tinforge
