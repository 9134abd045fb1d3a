#pragma once

#include "backends/cuda/claims.hpp"
#include "backends/cuda/gpu_target.hpp"
#include "ir/capabilities.hpp"

namespace tinforge::cuda {

inline constexpr std::int64_t kMaskTile = 64;

inline Capabilities capabilities_of(const GpuTarget& target) {
  return {.max_head_size = 160,
          .max_half_head_size = target.has_wgmma() ? 512 : 256,
          .mask_tile = kMaskTile,
          .wants_transposed_weights = true,
          .channel_multiple = 8,
          .wants_convolutions_as_matmuls = true,
          .gains_from_half = true,
          .multiplies_bytes = true,
          .multiplies_float8 = target.multiplies_float8(),
          .fuses_quantize = true,
          .packs_tokens = true,
          .reads_sizes_on_device = true,
          .computes_masks = true,
          .pairs_columns = true,
          .absorbs_readers = true,
          .recurs_in_half = true,
          .multiplies_bfloat16 = target.multiplies_bfloat16(),
          .claims = std::bind_front(has_kernel_for, target)};
}

}  // namespace tinforge::cuda
