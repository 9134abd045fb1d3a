#pragma once

#include <cstdint>

#include "backends/cpu/simd/kernels.hpp"

namespace tinforge::cpu {

/// The transforms of Winograd's F(2, 3) on integers, for a tile of two by two outputs or one row.
struct PairWinogradKernels {
  /// From the bytes of the pixels under the tile, row by row, to points `stride` apart.
  void (*to_points)(const std::byte* const* pixels, std::int64_t channels, std::int16_t* points,
                    std::int64_t stride);
  /// Stores the first `size` pixels of the tile, which lie `steps` elements apart. The points are
  /// twice too large for each axis.
  void (*to_pixels)(const std::int32_t* points, std::int64_t stride, std::int64_t channels,
                    TileSize size, TileSize steps, std::int32_t* result);
};
PairWinogradKernels pair_winograd_kernels(bool is_signed, bool is_square);

}  // namespace tinforge::cpu
