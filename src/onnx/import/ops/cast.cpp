#include "onnx/import/narrow_types.hpp"
#include "onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Rounding rounding_of(const Call& n) {
  return {n.flag("saturate", true), n.choice("round_mode", {"up", "down", "nearest"})};
}

Items cast(Call& n) { return {convert(n[0], n.type("to"), rounding_of(n))}; }

Items cast_like(Call& n) { return {convert(n[0], n[1].dtype(), rounding_of(n))}; }

Items bit_cast(Call& n) {
  const DataType type = n.type("to");
  if (type == DataType::boolean) return {n[0].bitcast(DataType::uint8).cast(type)};
  return {n[0].bitcast(type)};
}

// A scale or zero point, made to broadcast against `x`: per tensor, per axis or per block.
Expr spread(const Call& n, Expr parameter, Expr x) {
  const std::int64_t block = n.integer("block_size", 0) == 0 ? 0 : n.positive("block_size");
  if (parameter.count() == 1 || n[1].count() == 1) return parameter.scalar();
  const int axis = n.axis(1, x.rank());
  if (block == 0) return parameter.of_rank(1).along(axis, x.rank());
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(x.dim(axis), block);
  const Expr single = parameter.of_shape(blocks).unsqueeze(axis + 1);
  blocks.insert(blocks.begin() + axis + 1, block);
  return single.broadcast_to(blocks).merge_axes(axis, 2).slice(axis, 0, x.dim(axis));
}

Items quantize_linear(Call& n) {
  const Expr x = n[0];
  const DataType type = n.has(2) ? n[2].dtype() : n.type("output_dtype", DataType::uint8);
  const Expr scale = spread(n, decoded(n[1]), x);
  const bool is_alike = is_float(x.dtype()) && x.dtype() == scale.dtype();
  const DataType precision = n.type("precision", is_alike ? x.dtype() : DataType::float32);
  const Expr scaled = (x.cast(precision) / scale.cast(precision)).widened();
  return {quantized(scaled, n.has(2) ? spread(n, n[2], x) : Expr(), type, rounding_of(n))};
}

Items dequantize_linear(Call& n) {
  const Expr scale = spread(n, decoded(n[1]), n[0]);
  const DataType type = n.type("output_dtype", scale.dtype());
  const DataType wide = compute_type(type);
  Expr x = decoded(n[0]).cast(wide);
  if (n.has(2)) x = x - spread(n, decoded(n[2]), x).cast(wide);
  return {(x * scale.cast(wide)).cast(type)};
}

Items dynamic_quantize_linear(Call& n) {
  const Quantization result = quantized_by_range(n[0]);
  return {result.values, result.scale, result.zero};
}

}  // namespace

Operators cast_operators() {
  return {
      {"BitCast", 1, bit_cast, "to"},
      {"Cast", 1, cast, "round_mode saturate to"},
      {"CastLike", 2, cast_like, "round_mode saturate"},
      {"DequantizeLinear", 3, dequantize_linear, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", 1, dynamic_quantize_linear},
      {"QuantizeLinear", 3, quantize_linear, "axis block_size output_dtype precision saturate"},
      {"com.microsoft.DequantizeLinear", 3, dequantize_linear, "axis"},
      {"com.microsoft.QuantizeLinear", 3, quantize_linear, "axis"},
  };
}

}  // namespace tinforge::importer
