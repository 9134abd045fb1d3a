#pragma once

#include <optional>

#include "backends/cuda/codegen/kernel_source.hpp"
#include "backends/cuda/gpu_target.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cuda {

/// A GEMM or convolution with constant weights. K is `taps` runs of `channels`.
struct GemmShape {
  Dim rows;
  std::int64_t columns;
  std::int64_t taps;
  std::int64_t channels;
  std::int64_t element_bytes;
  /// What the left operand's rows are aligned to, in their start and length: at most 16.
  std::int64_t piece_bytes;
  std::int64_t groups;
  std::int64_t group_channels;

  /// A tile of a grouped convolution reads only the channels of its own groups, and has zeros as
  /// the weights between unlike groups. This gives `channels` the most that any tile needs.
  GemmShape in_tiles(std::int64_t tile_columns) const;
  /// Where the channels start for the tile that starts at `column`.
  std::int64_t first_channel(std::int64_t column) const;
};

/// If the matrix units can run the layer: in 16-bit floats or 8-bit values.
std::optional<GemmShape> tensor_core_shape(const Layer& layer);
/// If it is in float32, with no groups, and its rows lie in whole vectors.
std::optional<GemmShape> simt_shape(const Layer& layer);

/// Where the weights lie before they are packed, in elements.
struct WeightLayout {
  std::int64_t offset;
  std::int64_t column_stride;
  std::int64_t k_stride;
};
WeightLayout weight_layout(const Layer& layer, const GemmShape& shape);

/// Whether reading the weights takes all the time. The kernel must then leave room for the next one
/// to start loading its own, which timing it alone would not show.
bool streams_weights(const GemmShape& shape, std::int64_t rows, const GpuTarget& target);
/// Whether the layer is a matmul that never has more than 8 rows.
bool is_gemv(const Layer& layer, const GemmShape& shape);

/// How a kernel divides such a GEMM.
struct GemmTiling {
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  /// A warp's share: `slabs` slabs of 16 rows, `slab_pitch` apart, by `warp_columns`.
  std::int64_t slabs;
  std::int64_t slab_pitch;
  std::int64_t warp_columns;
  /// The distance along K from one tap to the next.
  std::int64_t tap_pitch;
  /// Registers that a thread can spare for the epilogue's loads.
  std::int64_t spare_registers;
  bool rows_first;
  /// The bytes of K in each row of a block: 128 or 64.
  std::int64_t row_bytes = 128;
  /// How many neighbouring columns a thread has: 8 or 16, or 4 in half of a packed tile.
  std::int64_t run = 8;
  /// Unless it is 0, tiles go through the first operand in bands of so many.
  std::int64_t band = 0;
  /// Rows that tiles count after each line of a convolution's result, and that are not stored.
  std::int64_t halo = 0;
};

/// Prints what kernels/accumulators.cuh needs, then that file.
void print_accumulators(KernelSource& source, const Layer& layer, const GemmShape& shape,
                        const GemmTiling& tiling);
/// Has the spec derive the weights and the bias in the form that those kernels read.
void pack_weights(KernelSpec& spec, const Layer& layer, const GemmShape& shape,
                  const GemmTiling& tiling);

/// Prints what kernels/window_geometry.cuh needs, then that file. The window has at most three
/// axes.
void print_window_geometry(KernelSource& source, const Layer& layer, const Window& window);
/// Prints how kernels find the left operand's elements, with kernels/left_operand.cuh.
void print_left_operand(KernelSource& source, const Layer& layer, const GemmShape& shape);
/// The same for any GEMM.
void print_left_matrix(KernelSource& source, const Layer& layer);
/// An expression for where an operand's matrix starts, given the number of the `batch`.
std::string batch_offset(KernelSource& source, const Operand& operand, const Shape& result);

/// Whether the epilogue quantises to 8 bits or scales an 8-bit GEMM's accumulators. It then loads
/// much for each column, and moves few bytes for each result.
bool has_quantized_epilogue(const Layer& layer);
/// The longest run that suits a warp's columns.
std::int64_t longest_run(const Layer& layer, const GemmShape& shape, std::int64_t warp_columns);

/// The cycles of one multiprocessor that the layer's epilogue takes for each result.
double epilogue_cycles(const Layer& layer);

}  // namespace tinforge::cuda

#pragma GCC visibility pop
