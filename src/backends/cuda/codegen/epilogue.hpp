#pragma once

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

struct EpilogueRegisters {
  std::int64_t fetched;
  std::int64_t columns;
};

/// Prints the layer's epilogue for `width` neighbouring accumulators of one row, in parts that a
/// kernel can place apart. Each takes `(a, row, column)`.
/// - `fetch` gives `Fetched`: the loads that differ by row.
/// - `fetch_columns` gives `Columns`: those that do not.
/// - `finish(a, row, column, accumulators, fetched[, columns])` computes and stores.
EpilogueRegisters print_epilogue(KernelSource& source, const Layer& layer, std::int64_t width);

}  // namespace tinforge::cuda
