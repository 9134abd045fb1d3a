#pragma once

#include "passes/pipeline.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Makes an anchor layer of each op that needs a kernel of its own, and as few programs as pay off
/// of all the others. Constants are folded here, as they are stored.
LayerGraph fuse(const Graph& graph, const PassOptions& options);

/// A constant of two values that a mask reads or is, and in which one of them fills a band of
/// diagonals, is computed from the positions instead.
void recover_mask_bands(LayerGraph& graph);

/// A constant table of integers that a mask reads, and that depends only on how far the key is from
/// the query, as relative positions do, becomes one row.
void shrink_mask_tables(LayerGraph& graph);

/// Makes a program the epilogue of the matmul or convolution whose result only it reads. A program
/// that only quantises may also be that of a pool or attention, and one that only transposes that
/// of attention.
void attach_epilogues(LayerGraph& graph, const Capabilities& capabilities);

/// Where a program's result is also read quantised or in 16 bits, the program stores each form.
void attach_extra_stores(LayerGraph& graph);

/// The same for any short pointwise program beside 16 bits, and for epilogues too.
void absorb_readers(LayerGraph& graph, const PrecisionPolicy& policy);

/// Where a reducing program is the first to read another's result, over the same loops, it computes
/// and stores that result too: a residual beside its norm, or a mean beside its variance.
void merge_into_reductions(LayerGraph& graph);

/// Lets a scatter that is the last to read its data update that memory, and not a copy. It comes
/// last, as other passes take each element of a buffer to be written once.
void write_in_place(LayerGraph& graph);

}  // namespace tinforge

#pragma GCC visibility pop
