#pragma once

#include <vector>

#include "backends/cuda/gpu_target.hpp"
#include "ir/ops.hpp"

namespace tinforge::cuda {

inline constexpr std::int64_t kLongestFourier = std::int64_t{1} << 26;

/// Beyond these limits a loop of GEMMs wins, though the host waits for each step.
inline bool suits_recurrence_kernel(const GpuTarget& target, const std::vector<Ints>& shapes) {
  constexpr std::int64_t kMostUnits = 1024;
  constexpr std::int64_t kMostMultiplyAddsPerMultiprocessor = 2'000'000;  // In one step.
  const Ints& weights = shapes[operand::kWeights];
  const std::int64_t most_rows =
      kMostMultiplyAddsPerMultiprocessor * target.multiprocessors / element_count(weights);
  return weights[0] <= kMostUnits && shapes[0][1] <= most_rows;
}

/// As Capabilities::claims.
inline bool has_kernel_for(const GpuTarget& target, const Op& composite,
                           const std::vector<Ints>& shapes) {
  if (is_any<op::Recurrence>(composite)) return suits_recurrence_kernel(target, shapes);
  if (is_any<op::Fourier>(composite)) return shapes[0][1] <= kLongestFourier;
  return is_any<op::NonZero, op::Suppress, op::RoiAlign>(composite);
}

}  // namespace tinforge::cuda
