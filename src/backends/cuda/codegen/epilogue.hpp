#pragma once

#include "backends/cuda/codegen/source.hpp"

namespace tinforge::cuda {

/// Prints what a kernel calls for `kEpilogueWidth` results in a row of its anchor: `fetch(a, row,
/// column)` starts the loads, and `finish(a, row, column, anchor, fetched)` computes and stores.
/// `width` divides the number of columns. Returns how many registers a `Fetched` takes.
std::int64_t print_epilogue(Source& source, const Layer& layer, std::int64_t width);

}  // namespace tinforge::cuda
