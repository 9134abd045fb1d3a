#pragma once

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/device.hpp"

namespace tinforge::cuda {

/// Describes one of a layer's inputs, at concrete sizes, to Hopper's TMA.
class TensorMap {
 public:
  TensorMap(const Device& device, const Layer& layer, const TileSource& tiles, const Sizes& sizes);

  /// The kernel parameter for the input at this address.
  CUtensorMap* at(const void* address);

 private:
  void describe_heads(Ints& shape, Ints& strides);

  CUtensorMap map_{};
  const void* address_ = nullptr;
  cuuint32_t rows_;
  cuuint32_t row_bytes_;
  cuuint32_t element_bytes_;
  bool needs_small_tensor_fix_ = false;
  // All innermost first. A matrix has no corners.
  std::vector<cuuint64_t> extents_;
  std::vector<cuuint64_t> byte_strides_;
  std::vector<cuuint32_t> steps_;
  std::vector<int> lower_corner_;
  std::vector<int> upper_corner_;
};

}  // namespace tinforge::cuda
