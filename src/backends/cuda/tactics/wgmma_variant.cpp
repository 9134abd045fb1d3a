#include "backends/cuda/tactics/wgmma_variant.hpp"

namespace tinforge::cuda {

// The furthest that TMA lets a corner lie from an image.
constexpr std::int64_t kWidestHalo = 127;

std::int64_t row_bytes(const GemmShape& shape) {
  constexpr std::int64_t kLongestTapOfHalves = 320;
  const std::int64_t bytes = round_up(shape.channels * shape.element_bytes, 64);
  const bool has_short_rows = shape.element_bytes == 1
                                  ? shape.taps > 1 || shape.channels <= 64
                                  : shape.taps > 1 && bytes <= kLongestTapOfHalves;
  return has_short_rows && bytes % 128 != 0 ? 64 : 128;
}
std::int64_t tap_pitch(const GemmShape& shape) {
  return round_up(shape.channels, row_bytes(shape) / shape.element_bytes);
}
std::int64_t k_blocks(const GemmShape& shape) {
  return shape.taps * tap_pitch(shape) * shape.element_bytes / row_bytes(shape);
}
std::int64_t live_steps(const GemmShape& shape) {
  return ceil_div(std::min(shape.channels * shape.element_bytes, row_bytes(shape)), 32);
}

std::int64_t own_blocks(const WgmmaVariant& variant, const GemmShape& shape) {
  return ceil_div(k_blocks(shape) / variant.strip.taps, variant.splits) * variant.strip.taps;
}

std::optional<Strip> strip_of(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr) return std::nullopt;
  const Window& window = conv->window;
  const Strip strip{window.kernel.back(), (window.kernel.back() - 1) * window.dilations.back()};
  // TMA's limits hold if the padding after a line is no wider than the halo.
  const Dim beyond =
      window.output.back() - window.pads_before.back() - layer.inputs[0].shape.end()[-2];
  if (strip.taps == 1 || window.strides.back() != 1 || strip.halo > kWidestHalo ||
      beyond.upper_bound() > 0)
    return std::nullopt;
  return strip;
}

bool can_copy_patches(const Window& window, bool in_strips) {
  if (window.kernel.empty() || !is_static(window.pads_before)) return false;
  const bool is_volume = window.kernel.size() == 3;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
    const std::int64_t longest = is_volume ? 16 - window.strides[axis]
                                 : in_strips && axis + 1 == window.kernel.size() ? kWidestHalo
                                                                                 : 100;
    if (window.strides[axis] > 8 || reach > longest || window.pads_before[axis].value() > reach)
      return false;
  }
  return true;
}

bool skips_taps(const Layer& layer, const GemmShape& shape, const WgmmaVariant& variant) {
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr || conv->window.kernel.size() < 2) return false;
  const std::int64_t least_padding = conv->window.kernel.size() == 3 ? 1 : 3;
  return conv->window.pads_before[0].value() >= least_padding &&
         k_blocks(shape) / conv->window.kernel[0] >= variant.splits * variant.strip.taps;
}

bool may_keep_weights(const WgmmaVariant& variant, const Layer& layer, const GemmShape& shape) {
  return shape.columns <= variant.columns && variant.cluster() == 1 &&
         !skips_taps(layer, shape, variant);
}
bool keeps_weights(const WgmmaVariant& variant, const Layer& layer, const GemmShape& shape) {
  return may_keep_weights(variant, layer, shape) &&
         variant.stages * variant.stage_taps() % k_blocks(shape) == 0;
}

}  // namespace tinforge::cuda
