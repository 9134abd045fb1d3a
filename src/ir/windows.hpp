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

}  // namespace tinforge
