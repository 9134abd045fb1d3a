#pragma once

#include <string>

#include "cli/common/dialect.hpp"

namespace tinforge::polygraphy {

/// `command_line` is for the lines that quote it.
Dialect dialect(std::string command_line);

/// Polygraphy's spellings, as Tinforge's own dialect takes them: whole, and left out of the help.
Rewrite spellings();

}  // namespace tinforge::polygraphy
