#pragma once

#include "ir/ops.hpp"

namespace tinforge {

/// The part of a window that walks one axis, over an input of these spatial sizes.
inline Window along_axis(const Window& whole, const Shape& input, std::size_t axis) {
  const Ints ones(whole.kernel.size(), 1);
  Window part{ones, ones, ones, Shape(ones.size(), 0), input};
  part.kernel[axis] = whole.kernel[axis];
  part.strides[axis] = whole.strides[axis];
  part.dilations[axis] = whole.dilations[axis];
  part.pads_before[axis] = whole.pads_before[axis];
  part.output[axis] = whole.output[axis];
  return part;
}

/// Whether no window over an input of this shape lies wholly in the padding, where a maximum is
/// -inf.
inline bool always_covers_a_pixel(const Window& window, const Shape& input) {
  for (int axis = 0; axis < std::ssize(window.kernel); ++axis) {
    const Dim last = (window.output[axis] - 1) * window.strides[axis] - window.pads_before[axis];
    if (window.dilations[axis] > 1 ||
        window.pads_before[axis].upper_bound() >= window.kernel[axis] ||
        !provably_at_most(last + 1, input[axis + 1]))
      return false;
  }
  return true;
}

}  // namespace tinforge
