#include "backends/cpu/window_walk.hpp"

#include <algorithm>

namespace tinforge::cpu {

const Window& window_of(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  return conv != nullptr ? conv->window : layer.as<op::Pool>()->window;
}

bool WindowWalk::suits(const Layer& layer) {
  // The limit on the reach keeps offsets far from overflow, even those of taps in the padding.
  constexpr double kMostReach = 1 << 24;
  const Window& window = window_of(layer);
  double reach = 1;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    reach *= static_cast<double>(window.kernel[axis] * window.dilations[axis]);
  }
  return window.kernel.size() <= kMostAxes && reach <= kMostReach;
}

WindowWalk::WindowWalk(const Layer& layer, const Sizes& sizes) {
  const Window& window = window_of(layer);
  const Ints input = evaluate(layer.inputs[0].shape, sizes);
  const Ints output = evaluate(layer.anchor_type.shape, sizes);
  output_pixels_ = element_count(std::span(output).first(output.size() - 1));
  const std::size_t missing = kMostAxes - window.kernel.size();
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    input_[missing + axis] = input[axis + 1];
    output_[missing + axis] = output[axis + 1];
    strides_[missing + axis] = window.strides[axis];
    pads_[missing + axis] = window.pads_before[axis].evaluate(sizes);
  }
  if (!window.kernel.empty()) taps_across_ = window.kernel.back();
  taps_.resize(element_count(window.kernel));
  for (std::int64_t tap = 0; tap < tap_count(); ++tap) {
    Point& point = taps_[tap];
    std::int64_t rest = tap;
    for (std::size_t axis = window.kernel.size(); axis-- > 0; rest /= window.kernel[axis]) {
      point[missing + axis] = rest % window.kernel[axis] * window.dilations[axis];
    }
    tap_pixels_.push_back((point[0] * input_[1] + point[1]) * input_[2] + point[2]);
  }
}

WindowWalk::Run WindowWalk::row_at(std::int64_t output_pixel, std::int64_t most) const {
  Run run{.length = 1, .is_interior = true};
  const Point& reach = taps_.back();
  for (int axis = kMostAxes; axis-- > 0;) {
    std::int64_t index = 0;
    if (output_[axis] > 1) {
      index = output_pixel % output_[axis];
      output_pixel /= output_[axis];
    }
    run.start[axis] = index * strides_[axis] - pads_[axis];
    const std::int64_t room = input_[axis] - 1 - reach[axis] - run.start[axis];
    run.is_interior &= run.start[axis] >= 0 && room >= 0;
    if (axis == kMostAxes - 1) run.length = std::min(most, output_[axis] - index);
  }
  run.pixel = output_pixel;
  for (int axis = 0; axis < kMostAxes; ++axis)
    run.pixel = run.pixel * input_[axis] + run.start[axis];
  return run;
}

WindowWalk::Run WindowWalk::run_at(std::int64_t output_pixel, std::int64_t most) const {
  Run run = row_at(output_pixel, most);
  // The run ends where a tap enters or leaves the input. Of those inside, the last leaves first.
  for (std::int64_t tap = taps_across_; tap-- > 0;) {
    const std::int64_t index = run.start.back() + taps_[tap].back();
    if (index >= input_.back()) continue;
    const std::int64_t distance = index < 0 ? -index : input_.back() - index;
    if (distance < run.length * strides_.back()) run.length = ceil_div(distance, strides_.back());
    if (run.start.back() >= 0) break;
  }
  return run;
}

}  // namespace tinforge::cpu
