#pragma once

#include <cstdint>

namespace tinforge::cuda {

/// 32-bit ones, on every supported GPU.
inline constexpr std::int64_t kRegistersPerMultiprocessor = 65536;

/// For cost models: the threads that a multiprocessor issues an instruction for in each cycle, and
/// the cycles from one instruction of a lone warp to its next.
inline constexpr double kLanesPerMultiprocessor = 128;
inline constexpr double kCyclesPerIssue = 3;

/// What generating kernels needs to know about a GPU.
struct GpuTarget {
  int architecture;  ///< 90 for sm_90.
  std::int64_t multiprocessors;
  /// The most that one block may have.
  std::int64_t shared_bytes;

  /// Programmatic dependent launch: a kernel can start while the one before it finishes.
  bool has_dependent_launch() const { return architecture >= 90; }
  bool has_clusters() const { return architecture >= 90; }
  bool multiplies_float8() const { return architecture >= 89; }
  bool has_wgmma() const { return architecture == 90; }
};

}  // namespace tinforge::cuda
