#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge::cuda {

/// Smaller weights arrive within the time that a kernel takes to start.
inline constexpr std::int64_t kFewestStreamedBytes = 1 << 20;

/// What one launch of a CUDA graph reads of the model's weights.
struct WeightUse {
  std::vector<std::span<const std::byte>> weights;
  std::int64_t output_bytes = 0;
  /// What it loads of the last weights by itself, while it waits for its inputs.
  std::int64_t preloaded_bytes = 0;
  /// Those that run at once.
  std::int64_t blocks = 1;
  /// Whether it reads a size from an earlier launch before it waits for its inputs.
  bool peeks = false;
};

/// What a launch does about the launches after it, as `Lookahead` in kernels/prelude.cuh.
struct Lookahead {
  /// Each of the first `blocks` blocks prefetches so many bytes of each range into L2.
  struct Range {
    const std::byte* start = nullptr;
    std::int64_t bytes = 0;
  };
  std::array<Range, 6> ranges;
  std::int32_t blocks = 0;
  /// Whether it prefetches after its own last load, and not as it starts.
  std::int32_t is_late = 0;
  /// Whether its own weights should be the first to leave L2.
  std::int32_t streams = 0;
  /// Whether the next kernel may start before this one has its inputs.
  std::int32_t triggers_early = 0;
};

std::vector<Lookahead> plan_lookahead(std::span<const WeightUse> launches,
                                      std::int64_t cache_bytes);

}  // namespace tinforge::cuda

#pragma GCC visibility pop
