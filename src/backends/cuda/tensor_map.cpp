#include "backends/cuda/tensor_map.hpp"

#include <array>
#include <limits>

#include <algorithm>
#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

// Drivers up to CUDA 13.1 set a descriptor bit that is wrong for small tensors; CUTLASS clears it
// too.
constexpr int kLastFaultyDriver = 13010;
constexpr std::int64_t kSmallTensorBytes = 128 << 10;
constexpr std::uint64_t kFaultyBit = std::uint64_t{1} << 21;

}  // namespace

TensorMap::TensorMap(const Device& device, const Layer& layer, const TileSource& tiles,
                     const Sizes& sizes)
    : rows_(tiles.rows),
      row_bytes_(tiles.row_bytes),
      element_bytes_(size_of(layer.inputs[tiles.input].dtype)),
      steps_{1, 1} {
  Ints shape = evaluate(layer.inputs[tiles.input].shape, sizes);
  Ints strides = evaluate(layer.inputs[tiles.input].strides, sizes);
  Ints result = evaluate(layer.anchor_type.shape, sizes);
  result.end()[-2] += tiles.halo;
  if (layer.as<op::Attention>() != nullptr) {
    describe_heads(shape, strides);
  } else if (element_count(shape) == 0 ||
             element_count(result) / result.back() > std::numeric_limits<std::int32_t>::max() / 2) {
    fail<InputError>("a matmul over {} is outside the limits of 1 to 2^30 rows", to_string(shape));
  }
  if (const auto* conv = layer.as<op::Conv>()) {
    const Window& window = conv->window;
    steps_ = {1};
    for (std::size_t axis = window.kernel.size(); axis-- > 0;) {
      const std::int64_t first = -window.pads_before[axis].value();
      const std::int64_t last = first + (result[axis + 1] - 1) * window.strides[axis];
      lower_corner_.push_back(static_cast<int>(first));
      upper_corner_.push_back(static_cast<int>(last + 1 - shape[axis + 1]));
      steps_.push_back(window.strides[axis]);
    }
    // One spatial axis is an image of one row.
    if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
    strides = dense_strides(shape);
    lower_corner_.resize(shape.size() - 2, 0);
    upper_corner_.resize(shape.size() - 2, 0);
    steps_.resize(shape.size(), 1);
  }
  extents_.assign(shape.rbegin(), shape.rend());
  for (std::size_t axis = shape.size() - 1; axis-- > 0;)
    byte_strides_.push_back(strides[axis] * element_bytes_);
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
  needs_small_tensor_fix_ =
      device.driver_version() <= kLastFaultyDriver && span * element_bytes_ < kSmallTensorBytes;
}

// Tokens come next to columns, and an axis that repeats gets one entry.
void TensorMap::describe_heads(Ints& shape, Ints& strides) {
  std::swap(shape[1], shape[2]);
  std::swap(strides[1], strides[2]);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (strides[axis] == 0) shape[axis] = std::min<std::int64_t>(shape[axis], 1);
    if (shape[axis] == 1) strides[axis] = shape[3];
  }
  steps_.resize(4, 1);
}

CUtensorMap* TensorMap::at(const void* address) {
  // No kernel reads an empty tensor.
  if (address == address_ || std::ranges::count(extents_, 0) > 0) return &map_;
  const auto type =
      element_bytes_ == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  constexpr auto kInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  const auto swizzle = row_bytes_ == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  constexpr auto kZeroFill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  void* data = const_cast<void*>(address);
  const std::array box{row_bytes_ / element_bytes_, rows_, 1U, 1U};
  check(lower_corner_.empty()
            ? driver().cuTensorMapEncodeTiled(&map_, type, extents_.size(), data, extents_.data(),
                                              byte_strides_.data(), box.data(), steps_.data(),
                                              kInterleave, swizzle, kPromotion, kZeroFill)
            : driver().cuTensorMapEncodeIm2col(&map_, type, extents_.size(), data, extents_.data(),
                                               byte_strides_.data(), lower_corner_.data(),
                                               upper_corner_.data(), box[0], rows_, steps_.data(),
                                               kInterleave, swizzle, kPromotion, kZeroFill),
        "describing a tensor");
  if (needs_small_tensor_fix_) map_.opaque[1] &= ~kFaultyBit;
  address_ = address;
  return &map_;
}

}  // namespace tinforge::cuda
