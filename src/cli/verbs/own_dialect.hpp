#pragma once

#include "cli/common/dialect.hpp"

namespace tinforge {

/// Tables on stdout and notices on stderr. Nothing goes unchecked or unused without an error.
Dialect own_dialect(Rewrite rewrite);

}  // namespace tinforge
