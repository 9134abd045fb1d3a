#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "ir/ops.hpp"

namespace tinforge {

/// What passes need to know about a back end.
struct Capabilities {
  /// Unset for the reference back end, which gets one layer for each node, as it was imported.
  bool optimizes = true;
  /// The largest head size at which Attention on float32 or 16-bit floats is kept whole.
  std::int64_t max_head_size = 0;
  /// The same for 16-bit floats alone, if it is more.
  std::int64_t max_half_head_size = 0;
  /// The side of the square tiles in which attention wants its mask summarised; 0 for no summary.
  std::int64_t mask_tile = 0;
  /// Whether a constant right operand of a matmul should be stored as [n,k].
  bool wants_transposed_weights = false;
  /// Convolutions over fewer or uneven channels are rearranged to a multiple of this.
  std::int64_t channel_multiple = 1;
  /// Whether a convolution with a 1x1 kernel, or over separate patches, runs better as a matmul.
  bool wants_convolutions_as_matmuls = false;
  /// Whether storing float32 tensors in 16 bits, where the user permits it, is faster.
  bool gains_from_half = false;
  /// Whether it has fast kernels for a MatMul or Conv of 8-bit integers with constant weights.
  bool multiplies_bytes = false;
  /// The same for float8_e4m3fn.
  bool multiplies_float8 = false;
  /// Whether such a Conv takes a `pad_value`.
  bool pads_with_zero_point = false;
  /// Whether any layer can quantise its result to 8 bits: a Pool or an Attention in an epilogue,
  /// and a program as an extra store. A Pool then also takes 8-bit operands.
  bool fuses_quantize = false;
  /// Whether programs run a step at a time over tiles, so that a gather or a short row costs more
  /// than a trip through the cache.
  bool interprets_programs = false;
  /// Whether windows run directly, with vectors along the channels.
  bool folds_windows_directly = false;
  /// Whether Attention takes packed tokens.
  bool packs_tokens = false;
  /// Whether waiting for a size is costly, so that kernels read it instead (see DeviceSize).
  bool reads_sizes_on_device = false;
  /// Whether Attention evaluates a MaskProgram.
  bool computes_masks = false;
  /// Whether a matmul's epilogue may walk its columns with several axes, and read them in pairs.
  bool pairs_columns = false;
  /// Whether an epilogue on 16 bits may have extra stores, and any extra store a place of its own.
  bool absorbs_readers = false;
  /// Whether a Recurrence may take 16-bit inputs and weights, and give 16-bit outputs at each step.
  bool recurs_in_half = false;
  /// Whether bfloat16 is as fast as float16.
  bool multiplies_bfloat16 = true;
  /// Whether it has a good kernel for a Conv of several groups of 8-bit integers, by int8 weights
  /// of this shape. With none, it has none.
  std::function<bool(const op::Conv& conv, const Shape& weights)> takes_byte_groups;
  /// Whether it has a good kernel for an op that `needs_claim`, on inputs of these shapes. With
  /// none, it claims none.
  std::function<bool(const Op& composite, const std::vector<Ints>& shapes)> claims;
};

}  // namespace tinforge
