#include "backends/cpu/gemm/winograd_tiles.hpp"

#include <algorithm>

namespace tinforge::cpu {

WinogradTiles::WinogradTiles(const Layer& layer, const WinogradPatches& patches, std::int64_t side,
                             const Sizes& sizes)
    : side_(side),
      channels_(layer.inputs[0].shape.back().evaluate(sizes)),
      count_(layer.anchor_type.shape[0].evaluate(sizes)) {
  const Window& window = window_of(layer);
  const int missing = WindowWalk::kMostAxes - static_cast<int>(window.kernel.size());
  if (patches.is_square()) down_ = missing + patches.axes[0];
  across_ = missing + patches.axes.back();
  for (int axis = missing; axis < WindowWalk::kMostAxes; ++axis) {
    input_[axis] = layer.inputs[0].shape[axis - missing + 1].evaluate(sizes);
    output_[axis] = window.output[axis - missing].evaluate(sizes);
    strides_[axis] = window.strides[axis - missing];
    dilations_[axis] = window.dilations[axis - missing];
    pads_[axis] = window.pads_before[axis - missing].evaluate(sizes);
  }
  std::int64_t step = 1;
  for (int axis = WindowWalk::kMostAxes; axis-- > 0; step *= output_[axis]) {
    const std::int64_t dilation = dilations_[axis];
    counts_[axis] = output_[axis];
    if (axis == down_ || axis == across_) {
      counts_[axis] = output_[axis] / (side * dilation) * dilation +
                      std::min(dilation, output_[axis] % (side * dilation));
      (axis == down_ ? output_steps_.rows : output_steps_.columns) = step * dilation;
    }
    count_ *= counts_[axis];
  }
  for (const WinogradPatches::Patch& patch : patches.list) {
    for (std::int64_t point = 0; point < patches.points(side); ++point) {
      Pixel& pixel = pixels_.emplace_back();
      for (int axis = missing; axis < WindowWalk::kMostAxes; ++axis) {
        const std::int64_t within = axis == down_     ? point / (side + 2)
                                    : axis == across_ ? point % (side + 2)
                                                      : 0;
        pixel.offset[axis] = (patch.origin[axis - missing] + within) * dilations_[axis];
        pixel.elements = pixel.elements * input_[axis] + pixel.offset[axis] * channels_;
        reach_[axis] = std::max(reach_[axis], pixel.offset[axis]);
      }
    }
  }
}

WinogradTiles::Place WinogradTiles::place_of(std::int64_t tile) const {
  Point first{};
  for (int axis = WindowWalk::kMostAxes; axis-- > 0;) {
    if (counts_[axis] == 1) continue;
    first[axis] = tile % counts_[axis];
    tile /= counts_[axis];
  }
  Place place{.output_pixel = tile, .input_pixel = tile, .size = {1, 1}, .is_interior = true};
  for (int axis = 0; axis < WindowWalk::kMostAxes; ++axis) {
    if (axis == down_ || axis == across_) {
      const std::int64_t dilation = dilations_[axis];
      first[axis] = first[axis] * side_ - first[axis] % dilation * (side_ - 1);
      const std::int64_t left = output_[axis] - first[axis];
      (axis == down_ ? place.size.rows : place.size.columns) =
          left >= side_ * dilation ? side_ : ceil_div(left, dilation);
    }
    const std::int64_t start = place.start[axis] = first[axis] * strides_[axis] - pads_[axis];
    place.is_interior &= start >= 0 && start + reach_[axis] < input_[axis];
    place.output_pixel = place.output_pixel * output_[axis] + first[axis];
    place.input_pixel = place.input_pixel * input_[axis] + start;
  }
  return place;
}

WinogradTiles::Blocks WinogradTiles::in_blocks(std::int64_t tile_bytes, int threads) const {
  constexpr std::int64_t kFewestInBlock = 36;
  const std::int64_t fitting = core_cache_bytes() / 2 / tile_bytes;
  std::int64_t blocks = ceil_div(count_, std::clamp(fitting, kFewestInBlock, kMostInBlock));
  if (blocks > threads) blocks = round_up(blocks, threads);
  const std::int64_t tiles = ceil_div(count_, blocks);
  return {ceil_div(count_, tiles), tiles};
}

}  // namespace tinforge::cpu
