#pragma once

#include "passes/pipeline.hpp"

namespace tinforge {

/// Makes an anchor layer of each op that needs a kernel of its own, and as few programs as pay off
/// of all the others. Constants are folded here, as they are stored.
LayerGraph fuse(const Graph& graph, const PassOptions& options);

/// Makes a program the epilogue of the matmul or convolution whose result only it reads. A program
/// that only quantises may also be that of a pool or attention.
void attach_epilogues(LayerGraph& graph);

/// Where a program's result is read both as floats and quantised, the program stores both.
void attach_second_results(LayerGraph& graph);

}  // namespace tinforge
