// Matmuls and look-ups of weights that are quantised in blocks.
#include "base/convert.hpp"
#include "frontend/formulas.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/quantized_weights.hpp"

namespace tinforge::importer {
namespace {

Items matmul_n_bits(Call& n) {
  const std::int64_t bits = checked_bits(n.integer("bits", 4));
  const std::int64_t outputs = n.positive("N");
  const std::int64_t depth = n.positive("K");
  const std::int64_t block = n.positive("block_size");
  const std::int64_t blocks = ceil_div(depth, block);
  if (n[1].count() == 0) {
    Shape shape = n[0].of_rank_at_least(1).shape();
    shape.back() = outputs;
    return {plus(n.region().zeros(n[0].dtype(), shape), n.optional(5))};
  }
  const std::int64_t order = n.integer("weight_prepacked", 0);
  if (order < 0 || order > 2) fail<UnsupportedError>("weight_prepacked must be 0, 1 or 2");
  const Expr values = unpack_weights(n[1], outputs, bits, static_cast<WeightOrder>(order))
                          .of_shape({outputs, blocks * block});
  const auto per_weight = [&](Expr per_block) {
    if (!n.has(4)) return per_block.unsqueeze(2);
    const Expr groups =
        n[4].flat().slice(0, 0, depth).checked(blocks).pad(0, 0, blocks * block - depth);
    return per_block.take(1, groups.reshape({blocks, block}));
  };
  Expr zeros = n.region().number(n[0].dtype(), 1 << (bits - 1));
  if (n.has(3)) {
    zeros = n[3].reshape({outputs, floor_div(n[3].count(), outputs)});
    if (zeros.dtype() == DataType::uint8) zeros = unpack_fields(zeros, bits);
    zeros = per_weight(zeros.slice(1, 0, blocks).cast(n[0].dtype()));
  }
  const Expr weights =
      dequantize_weights(values, zeros, per_weight(n[2].reshape({outputs, blocks})));
  return {plus(general_matmul(n[0], weights.slice(0, 0, depth)), n.optional(5))};
}

// The 16 values of bitsandbytes' FP4, or of QLoRA's NormalFloat.
std::vector<double> four_bit_values(std::int64_t kind) {
  if (kind == 1) {
    return {-1,
            -0.6961928009986877,
            -0.5250730514526367,
            -0.39491748809814453,
            -0.28444138169288635,
            -0.18477343022823334,
            -0.09105003625154495,
            0,
            0.07958029955625534,
            0.16093020141124725,
            0.24611230194568634,
            0.33791524171829224,
            0.44070982933044434,
            0.5626170039176941,
            0.7229568362236023,
            1};
  }
  if (kind != 0) fail<UnsupportedError>("quant_type must be 0 or 1, not {}", kind);
  std::vector<double> values;
  for (const double unit : {1.0 / 12, -1.0 / 12}) {
    for (const double size : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0})
      values.push_back(size * unit);
  }
  return values;
}

// Blocks run on from one row to the next, and the high half of a byte comes first.
Items matmul_bnb4(Call& n) {
  const Shape shape{n.positive("N"), n.positive("K")};
  const Dim count = product(shape);
  const Expr codes =
      unpack_fields(n[1].flat().unsqueeze(1), 4).reversed(1).flat().slice(0, 0, count);
  const Expr table = n.region().tensor(
      float_tensor(DataType::float32, {16}, four_bit_values(n.integer("quant_type"))));
  const Expr weights =
      dequantize_linear(table.take(0, codes.cast(DataType::int64)),
                        {n[2].flat(), {}, 0, n.positive("block_size")}, n[0].dtype())
          .reshape(shape);
  return {general_matmul(n[0], n.flag("transB", true) ? weights.transpose({1, 0}) : weights)};
}

Items matmul_float8_blocks(Call& n) {
  Expr x = n[0];
  if (n.has(3)) {
    const Expr values = quantize_linear(x, {n[3]}, DataType::float8_e4m3fn, DataType::float32);
    x = dequantize_linear(values, {n[3]}, x.dtype());
  }
  const Expr weights =
      dequantize_linear(n[1], {n[2], {}, 1, n.positive("block_size", 128)}, x.dtype());
  return {plus(general_matmul(x, weights.transpose({1, 0})), n.optional(4))};
}

Items matmul_float4_blocks(Call& n) {
  const Expr values = unpack_fields(n[1].of_rank(2), 4).bitcast(DataType::float4_e2m1fn);
  const Expr scales = decoded(n[2].bitcast(DataType::float8_e4m3fn)) * n[3].scalar();
  const Expr weights =
      dequantize_linear(values, {scales, {}, 1, n.positive("block_size", 16)}, n[0].dtype());
  return {plus(general_matmul(n[0], weights.transpose({1, 0})), n.optional(5))};
}

// Only the rows that are looked up are dequantised.
Items gather_block_quantized(Call& n) {
  const Expr data = n[0];
  const int axis = normal_axis(n.integer("gather_axis", 0), data.rank());
  const int blocked = normal_axis(n.integer("quantize_axis", 1), data.rank());
  const bool is_packed = data.dtype() == DataType::uint8;
  const std::int64_t bits = is_packed ? checked_bits(n.integer("bits", 4)) : 8;
  if (bits < 8 && axis == data.rank() - 1)
    fail<ModelError>("it cannot gather along the packed axis");
  Shape shape = data.shape();
  shape.back() = shape.back() * (8 / bits);
  const std::int64_t block =
      n.integer("block_size", 128) == 0
          ? fixed_size(n.region(), max(shape[blocked], 1), "the size of a block")
          : n.positive("block_size", 128);
  const Dim extent = shape[axis];
  const Expr given = n[1].flat().cast(DataType::int64);
  const Expr indices = clamp(select(given < 0, given + extent, given), 0, extent - 1);
  const auto look_up = [&](Expr table, Expr rows) {
    const Expr bytes = table.bitcast(DataType::uint8).take(axis, rows);
    return is_packed ? unpack_fields(bytes, bits) : bytes.bitcast(table.dtype());
  };

  shape[blocked] = ceil_div(shape[blocked], block);
  const Expr rows = axis == blocked ? indices / block : indices;
  const Expr scales =
      n[2].count() == product(shape) ? n[2].reshape(shape) : n[2].broadcast_to(shape);
  LinearScale how{scales.take(axis, rows), {}, blocked, axis == blocked ? 1 : block};
  if (n.has(3)) {
    shape.back() = ceil_div(shape.back(), 8 / bits);
    how.zero = look_up(n[3].reshape(shape), rows).slice(-1, 0, how.scale.dim(-1));
  } else if (is_packed) {
    how.zero = n.region().number(DataType::float32, 1 << (bits - 1));
  }
  const Expr y = dequantize_linear(look_up(data, indices), how, n[2].dtype());
  const Expr is_inside = (given >= -extent) & (given < extent);
  return {select(is_inside.along(axis, y.rank()), y, 0).split_axis(axis, n[1].shape())};
}

}  // namespace

Operators weight_only_operators() {
  constexpr std::string_view kInFloats = "The matmul is in floats.";
  return {
      {"com.microsoft.GatherBlockQuantized", 4, gather_block_quantized,
       "bits block_size gather_axis quantize_axis",
       "An index out of range gives zeros, as its schema says."},
      {"com.microsoft.MatMulBlockQuantizedFp4Weight", 6, matmul_float4_blocks, "block_size",
       "The weights stay in 8 bits."},
      {"com.microsoft.MatMulBlockQuantizedFp8Weight", 5, matmul_float8_blocks, "block_size",
       kInFloats},
      {"com.microsoft.MatMulBnb4", 3, matmul_bnb4,
       "K N block_size quant_type training_mode transB"},
      {"com.microsoft.MatMulNBits", 6, matmul_n_bits,
       "K N accuracy_level bits block_size weight_prepacked",
       "2, 4 or 8 bits. It computes in the input's type at any `accuracy_level`."},
  };
}

}  // namespace tinforge::importer
