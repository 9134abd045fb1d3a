#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"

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

LinearScale scale_of(const Call& n) {
  const std::int64_t block = n.integer("block_size", 0) == 0 ? 0 : n.positive("block_size");
  return {n[1], n.optional(2), n.integer("axis", 1), block};
}

Items quantize(Call& n) {
  const Expr x = n[0];
  const DataType type = n.has(2) ? n[2].dtype() : n.type("output_dtype", DataType::uint8);
  const bool is_alike = is_float(x.dtype()) && x.dtype() == decoded(n[1]).dtype();
  const DataType precision = n.type("precision", is_alike ? x.dtype() : DataType::float32);
  return {quantize_linear(x, scale_of(n), type, precision, rounding_of(n))};
}

Items dequantize(Call& n) {
  return {dequantize_linear(n[0], scale_of(n), n.type("output_dtype", decoded(n[1]).dtype()))};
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
      {"DequantizeLinear", 3, dequantize, "axis block_size output_dtype"},
      {"DynamicQuantizeLinear", 1, dynamic_quantize_linear},
      {"QuantizeLinear", 3, quantize, "axis block_size output_dtype precision saturate"},
      {"com.microsoft.DequantizeLinear", 3, dequantize, "axis"},
      {"com.microsoft.QuantizeLinear", 3, quantize, "axis"},
  };
}

}  // namespace tinforge::importer
