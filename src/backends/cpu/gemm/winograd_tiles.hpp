#pragma once

#include <array>
#include <vector>

#include "backends/cpu/gemm/winograd_filters.hpp"
#include "backends/cpu/window_walk.hpp"

namespace tinforge::cpu {

/// Where Winograd's tiles lie at concrete sizes. Along a dilated axis a tile's pixels are a
/// dilation apart, so that tiles interleave. Pixels are counted as in WindowWalk.
class WinogradTiles {
 public:
  using Point = WindowWalk::Point;

  struct Place {
    std::int64_t output_pixel;
    /// Where the first tap of its first window lies, perhaps outside.
    Point start;
    std::int64_t input_pixel;
    /// How many of its outputs exist.
    TileSize size;
    bool is_interior;
  };

  WinogradTiles(const Layer& layer, const WinogradPatches& patches, std::int64_t side,
                const Sizes& sizes);

  /// With fewer tiles, reading the larger weights takes the time.
  static constexpr std::int64_t kFewestToPay = 12;

  std::int64_t count() const { return count_; }
  Place place_of(std::int64_t tile) const;
  /// Output pixels from one of a tile's rows to the next, and from column to column.
  TileSize output_steps() const { return output_steps_; }
  /// Of all patches, one after the other, each row by row.
  std::int64_t pixel_count() const { return std::ssize(pixels_); }
  /// Sets that many addresses: within `input`, or that of a pixel of `padding`.
  template <class Element>
  void find_pixels(const Place& place, const Element* input, const Element* padding,
                   const Element** pixels) const;

  struct Blocks {
    std::int64_t count;
    std::int64_t tiles;
  };
  static constexpr std::int64_t kMostInBlock = 72;
  /// A block's points stay in the core's cache, unless that leaves too few to reuse the weights.
  Blocks in_blocks(std::int64_t tile_bytes, int threads) const;

 private:
  struct Pixel {
    Point offset;
    std::int64_t elements;
  };

  std::int64_t side_;
  std::int64_t channels_;
  /// The axis of a tile's rows, or -1 if it is one row, and of its columns.
  int down_ = -1;
  int across_ = 0;
  Point input_{1, 1, 1};
  Point output_{1, 1, 1};
  Point strides_{1, 1, 1};
  Point dilations_{1, 1, 1};
  Point pads_{};
  Point counts_{};
  Point reach_{};
  std::int64_t count_;
  TileSize output_steps_{};
  std::vector<Pixel> pixels_;
};

template <class Element>
void WinogradTiles::find_pixels(const Place& place, const Element* input, const Element* padding,
                                const Element** pixels) const {
  const std::int64_t first = place.input_pixel * channels_;
  if (place.is_interior) {
    for (const Pixel& pixel : pixels_) *pixels++ = input + first + pixel.elements;
    return;
  }
  for (const Pixel& pixel : pixels_) {
    bool is_inside = true;
#pragma GCC unroll 3
    for (int axis = 0; axis < WindowWalk::kMostAxes; ++axis) {
      const std::int64_t index = place.start[axis] + pixel.offset[axis];
      is_inside &= static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(input_[axis]);
    }
    *pixels++ = is_inside ? input + (first + pixel.elements) : padding;
  }
}

}  // namespace tinforge::cpu
