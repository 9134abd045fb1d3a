#pragma once

#include "backends/cuda/codegen/source.hpp"

namespace tinforge::cuda {

struct EpilogueRegisters {
  std::int64_t fetched;
  std::int64_t columns;
};

/// Prints the layer's epilogue for `width` neighbouring sums of one row, in parts that a kernel can
/// place apart. Each takes `(a, row, column)`.
/// - `fetch` gives `Fetched`: the loads that differ by row.
/// - `fetch_columns` gives `Columns`: those that do not.
/// - `finish(a, row, column, sums, fetched[, columns])` computes and stores.
EpilogueRegisters print_epilogue(Source& source, const Layer& layer, std::int64_t width);

}  // namespace tinforge::cuda
