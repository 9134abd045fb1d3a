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
/// The same for one accumulator, or for a pair. `column_at(place)` gives the column to compute.
void print_epilogue_by_element(KernelSource& source, const Layer& layer);

inline bool has_pairs(const Layer& layer) {
  return layer.program && layer.program->pair_distance > 0;
}
/// The largest `width`, up to `most`, that the layer's epilogue allows.
std::int64_t epilogue_width(const Layer& layer, std::int64_t most);
/// With Program::pair_distance, `width` accumulators are those of `width / 2` neighbouring columns
/// and then of their partners. This gives the column that the kernel must compute at `place`.
std::int64_t paired_column(std::int64_t place, std::int64_t distance, std::int64_t width);

}  // namespace tinforge::cuda
