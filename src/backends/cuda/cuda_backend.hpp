#pragma once

#include "backends/cuda/gpu_target.hpp"
#include "ir/capabilities.hpp"

namespace tinforge::cuda {

inline constexpr std::int64_t kMaskTile = 64;

/// Beyond these limits a loop of GEMMs wins, though the host waits for each step.
inline bool suits_recurrence_kernel(const GpuTarget& target, const Op& composite,
                                    const std::vector<Ints>& shapes) {
  constexpr std::int64_t kMostUnits = 1024;
  constexpr std::int64_t kMostMultiplyAddsPerMultiprocessor = 2'000'000;  // In one step.
  if (!is_any<op::Recurrence>(composite)) return false;
  const Ints& weights = shapes[operand::kWeights];
  const std::int64_t most_rows =
      kMostMultiplyAddsPerMultiprocessor * target.multiprocessors / element_count(weights);
  return weights[0] <= kMostUnits && shapes[0][1] <= most_rows;
}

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
          .recurs_in_half = true,
          .claims = std::bind_front(suits_recurrence_kernel, target)};
}

}  // namespace tinforge::cuda
