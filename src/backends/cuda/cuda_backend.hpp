#pragma once

#include "backends/cuda/target.hpp"
#include "ir/capabilities.hpp"

namespace tinforge::cuda {

inline constexpr std::int64_t kMaskTile = 64;

inline Capabilities capabilities_of(const Target& target) {
  return {.max_attention_depth = 160,
          .mask_tile = kMaskTile,
          .wants_transposed_weights = true,
          .channel_multiple = 8,
          .wants_convolutions_as_products = true,
          .gains_from_half = true,
          .multiplies_bytes = true,
          .multiplies_float8 = target.multiplies_float8(),
          .fuses_rounding = true};
}

}  // namespace tinforge::cuda
