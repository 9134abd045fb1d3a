#pragma once

#include "cli/common/command.hpp"

namespace tinforge {

void add_tune(Command root);

}  // namespace tinforge
