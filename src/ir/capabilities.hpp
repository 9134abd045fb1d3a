#pragma once

#include <cstdint>
#include <set>
#include <string_view>

namespace tinforge {

/// The names of the composites of several results for which a back end has kernels.
using Claims = std::set<std::string_view>;

/// What passes need to know about a back end.
struct Capabilities {
  /// Unset for the reference back end, which gets one layer for each node, as it was imported.
  bool optimizes = true;
  /// The largest head size at which Attention on float32 or 16-bit floats is kept whole.
  std::int64_t max_head_size = 0;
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
  /// Whether any layer can quantise its result to 8 bits: a Pool or an Attention in an epilogue,
  /// and a program as an extra store. A Pool then also takes 8-bit operands.
  bool fuses_quantize = false;
  Claims claims;
};

}  // namespace tinforge
