#pragma once

#include <optional>

#include "backends/cuda/codegen/source.hpp"

namespace tinforge::cuda {

inline constexpr std::int64_t kBlockDepth = 64;

/// A product or convolution that the matrix units can run: 16-bit floats, constant weights, and
/// rows that start on 16 bytes. Its depth is `taps` runs of `channels`.
struct ProductShape {
  Dim rows;
  std::int64_t columns;
  std::int64_t taps;
  std::int64_t channels;
};

std::optional<ProductShape> tensor_core_shape(const Layer& layer);

/// How a kernel divides such a product.
struct ProductTiling {
  std::int64_t tile_rows;
  std::int64_t tile_columns;
  /// A warp's share: `slabs` slabs of 16 rows, `slab_pitch` apart, by `warp_columns`.
  std::int64_t slabs;
  std::int64_t slab_pitch;
  std::int64_t warp_columns;
  /// The distance in depth from one tap to the next.
  std::int64_t tap_pitch;
  /// Registers that a thread can spare for the epilogue's loads.
  std::int64_t spare_registers;
  bool rows_first;
};

/// Prints what kernels/accumulators.cuh needs, then that file.
void print_accumulators(Source& source, const Layer& layer, const ProductShape& shape,
                        const ProductTiling& tiling);
/// Has the spec derive the weights and the bias in the form that those kernels read.
void pack_weights(KernelSpec& spec, const Layer& layer, const ProductShape& shape,
                  const ProductTiling& tiling);

/// Prints what kernels/window_geometry.cuh needs, then that file. The window has at most three
/// axes.
void print_window_geometry(Source& source, const Layer& layer, const Window& window);
/// Prints how kernels find the left operand's elements, with kernels/left_operand.cuh.
void print_left_operand(Source& source, const Layer& layer);

/// The cycles of one multiprocessor that the layer's epilogue takes for each result.
double epilogue_cycles(const Layer& layer);

}  // namespace tinforge::cuda
