#pragma once

#include <array>
#include <vector>

#include "ir/layer.hpp"

namespace tinforge::cpu {

/// The geometry of a Conv's or Pool's window at concrete sizes. Pixels are counted row-major over
/// the batch and the spatial axes.
class WindowWalk {
 public:
  static constexpr int kMostAxes = 3;
  using Point = std::array<std::int64_t, kMostAxes>;

  /// Neighbouring output pixels whose windows have the same taps inside the input.
  struct Run {
    Point start;         ///< Where the first window's first tap lies, perhaps outside.
    std::int64_t pixel;  ///< The same, as an input pixel.
    std::int64_t length;
    bool is_interior;  ///< Whether every tap is inside.
  };

  /// Whether the layer's window is small enough to list its taps.
  static bool suits(const Layer& layer);
  WindowWalk(const Layer& layer, const Sizes& sizes);

  std::int64_t output_pixels() const { return output_pixels_; }
  std::int64_t tap_count() const { return std::ssize(taps_); }
  /// Along the last axis.
  std::int64_t taps_across() const { return taps_across_; }
  std::int64_t input_width() const { return input_.back(); }
  std::int64_t output_width() const { return output_.back(); }
  /// Input pixels from one window of a run to the next.
  std::int64_t pixel_step() const { return strides_.back(); }
  /// Input pixels from a window's first tap to this one.
  std::int64_t tap_pixel(std::int64_t tap) const { return tap_pixels_[tap]; }

  /// The run that starts at `output_pixel`, of `most` pixels at most.
  Run run_at(std::int64_t output_pixel, std::int64_t most) const;
  /// The same up to the end of the output's row, whatever taps are inside.
  Run row_at(std::int64_t output_pixel, std::int64_t most) const;
  /// Along the first `axes`.
  bool is_inside(const Run& run, std::int64_t tap, int axes = kMostAxes) const {
    if (run.is_interior) return true;
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t index = run.start[axis] + taps_[tap][axis];
      if (index < 0 || index >= input_[axis]) return false;
    }
    return true;
  }

 private:
  Point input_{1, 1, 1};
  Point output_{1, 1, 1};
  Point strides_{1, 1, 1};
  Point pads_{};
  std::vector<Point> taps_;
  std::int64_t taps_across_ = 1;
  Ints tap_pixels_;
  std::int64_t output_pixels_;
};

/// Of a Conv or Pool.
const Window& window_of(const Layer& layer);

}  // namespace tinforge::cpu
