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
  /// A newer GPU runs its kernels, so they are PTX for the driver to compile.
  bool is_stood_in_for = false;
  /// Before CUDA 12.3, graphs cannot hold dependent launches.
  bool has_old_driver = false;

  /// Programmatic dependent launch: a kernel can start while the one before it finishes.
  bool has_dependent_launch() const { return architecture >= 90 && !has_old_driver; }
  bool has_clusters() const { return architecture >= 90; }
  bool multiplies_bfloat16() const { return architecture >= 80; }
  bool multiplies_float8() const { return architecture >= 89; }
  /// There, mma.sync unpacks float8 and multiplies at float16's rate.
  bool unpacks_float8() const { return architecture / 10 == 10; }
  bool has_wgmma() const { return architecture == 90; }
};

}  // namespace tinforge::cuda
