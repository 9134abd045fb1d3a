#pragma once

#include "passes/pipeline.hpp"

namespace tinforge {

/// Makes an anchor layer of each op that needs a kernel of its own, and as few programs as pay off
/// of all the others. Constants are folded here, as they are stored.
LayerGraph fuse(const Graph& graph, const PassOptions& options);

/// Makes a program the epilogue of the product or convolution whose result only it reads.
void attach_epilogues(LayerGraph& graph);

}  // namespace tinforge
