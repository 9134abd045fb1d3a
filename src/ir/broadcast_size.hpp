#pragma once

#include "ir/dim.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The size that two broadcast to, provided that they are equal or one of them is 1.
Dim broadcast_size(const Dim& a, const Dim& b);

}  // namespace tinforge

#pragma GCC visibility pop
