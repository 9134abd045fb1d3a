#pragma once

#include "ir/capabilities.hpp"
#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Where only a slice reads some matmuls, as a head on one token reads the last layer, they and
/// the arithmetic between them compute only its rows.
Graph slice_early(Graph graph, const Capabilities& capabilities);

}  // namespace tinforge

#pragma GCC visibility pop
