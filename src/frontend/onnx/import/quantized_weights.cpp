#include "frontend/onnx/import/quantized_weights.hpp"

#include "base/error.hpp"
#include "frontend/low_bit_types.hpp"

namespace tinforge::importer {

std::int64_t checked_bits(std::int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8)
    fail<UnsupportedError>("bits must be 2, 4 or 8, not {}", bits);
  return bits;
}

Expr unpack_weights(Expr bytes, const Dim& rows, std::int64_t bits, WeightOrder order) {
  const Expr values = unpack_fields(bytes.reshape({rows, floor_div(bytes.count(), rows)}), bits);
  if (order == WeightOrder::rows) return values;
  // Column 8 * pair + 2 * word + member of each 128 bits is stored at [word, member, pair]. On
  // sm80, `pairs` rows also take turns, with 64 columns each.
  const std::int64_t pairs = 16 / bits;
  const std::int64_t turns = order == WeightOrder::sm80 ? pairs : 1;
  const std::int64_t tile = order == WeightOrder::sm80 ? 64 : 8 * pairs;
  const Shape stored{floor_div(rows, turns),
                     floor_div(values.dim(1), tile),
                     turns,
                     tile / (8 * pairs),
                     4,
                     2,
                     pairs};
  return values.flat()
      .split_axis(0, stored)
      .transpose({0, 2, 1, 3, 6, 4, 5})
      .reshape(values.shape());
}

Expr dequantize_weights(Expr values, Expr zeros, Expr scales) {
  const DataType type = scales.dtype();
  const Expr blocks =
      values.split_axis(1, {scales.dim(1), floor_div(values.dim(1), scales.dim(1))});
  return ((blocks.cast(type) - zeros.cast(type)) * scales).merge_axes(1, 2).transpose({1, 0});
}

}  // namespace tinforge::importer
