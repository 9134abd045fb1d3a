#pragma once

#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Takes the symbols from each ReadSizes that nothing depends on, which leaves it dead.
void drop_unread_sizes(Graph& graph);

}  // namespace tinforge

#pragma GCC visibility pop
