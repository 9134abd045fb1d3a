#pragma once

#include <algorithm>
#include <optional>

#include "backends/cuda/tactics/gemm_shape.hpp"

// How a wgmma GEMM divides a layer, and what it then needs of a multiprocessor.
namespace tinforge::cuda {

/// A convolution's taps along x read one tile of the input, each from a later row.
struct Strip {
  std::int64_t taps = 1;
  std::int64_t halo = 0;
};

struct WgmmaVariant {
  static constexpr std::int64_t kBarrierBytes = 512;
  // Registers for each thread. A consumer gets its number by setmaxnreg, in the kernel.
  static constexpr std::int64_t kConsumerRegisters = 232;
  static constexpr std::int64_t kMostRegisters = 248;
  static constexpr std::int64_t kRegistersPerLane = kRegistersPerMultiprocessor / 4 / 32;
  // Up to this size, one stage has the weights of all the taps of a strip.
  static constexpr std::int64_t kLargestWholeStripStage = 24 << 10;

  std::int64_t groups;
  std::int64_t slabs;
  std::int64_t columns;
  bool is_ping_pong;
  bool is_multicast;
  std::int64_t splits;
  std::int64_t blocks_at_once;
  std::int64_t stages = 0;
  std::int64_t row_bytes = 128;
  Strip strip;

  std::int64_t rows() const { return 64 * slabs * (is_ping_pong ? 1 : groups); }
  std::int64_t accumulators() const { return slabs * columns / 2; }
  std::int64_t cluster() const { return splits * (is_multicast ? 2 : 1); }
  bool moves_registers() const { return groups == 2 && blocks_at_once == 1 && accumulators() > 64; }
  std::int64_t threads() const { return 128 * groups + (moves_registers() ? 128 : 32); }
  // A multiprocessor's registers are in four partitions, each of which serves every fourth warp.
  std::int64_t registers() const {
    if (moves_registers()) return kConsumerRegisters;
    return std::min<std::int64_t>(
        kRegistersPerLane / ceil_div(threads() / 32 * blocks_at_once, 4) / 8 * 8, kMostRegisters);
  }
  std::int64_t stage_taps() const {
    return strip.taps * columns * row_bytes <= kLargestWholeStripStage ? strip.taps : 1;
  }
  std::int64_t left_tiles() const { return ceil_div(stages - 1, strip.taps / stage_taps()) + 1; }
  std::int64_t shared_bytes() const {
    return stages * stage_taps() * columns * row_bytes +
           left_tiles() * round_up((rows() + strip.halo) * row_bytes, 1024) + kBarrierBytes +
           (splits > 1 ? rows() * columns * 4 : 0);
  }
  Dim tiled_rows(const Layer& layer) const {
    Shape counts(layer.anchor_type.shape.begin(), layer.anchor_type.shape.end() - 1);
    counts.back() = counts.back() + strip.halo;
    return product(counts);
  }
  Dim units(const Layer& layer, const GemmShape& shape) const {
    return ceil_div(tiled_rows(layer), rows() * (is_multicast ? 2 : 1)) *
           ceil_div(shape.columns, columns);
  }
};

/// Blocks of K are 64 bytes where a tap's channels would leave much of 128-byte ones empty.
std::int64_t row_bytes(const GemmShape& shape);
std::int64_t tap_pitch(const GemmShape& shape);
std::int64_t k_blocks(const GemmShape& shape);
/// Of a block's matrix instructions, those that would not multiply only zeros.
std::int64_t live_steps(const GemmShape& shape);
/// The most blocks of K that one block of a split has.
std::int64_t own_blocks(const WgmmaVariant& variant, const GemmShape& shape);
std::optional<Strip> strip_of(const Layer& layer);
/// The limits of TMA's im2col mode.
bool can_copy_patches(const Window& window, bool in_strips);
/// Each block of a split must keep some work.
bool skips_taps(const Layer& layer, const GemmShape& shape, const WgmmaVariant& variant);
/// Whether each stage always has the same weights, which are then loaded once.
bool may_keep_weights(const WgmmaVariant& variant, const Layer& layer, const GemmShape& shape);
bool keeps_weights(const WgmmaVariant& variant, const Layer& layer, const GemmShape& shape);

}  // namespace tinforge::cuda
