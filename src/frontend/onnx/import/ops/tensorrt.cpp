// The quantisation operators of TensorRT's ONNX parser, which ModelOpt and Transformer Engine
// write.
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

// Exporters that lack a type of 8 bits or fewer store its bits as integers.
Expr stored_as(Expr x, DataType type) {
  return x.dtype() == DataType::uint8 || x.dtype() == DataType::int8 ? x.bitcast(type) : x;
}

// The size of a block may be left for the scale's shape to tell, on whichever axis it differs.
LinearScale tensorrt_scale(const Call& n, Expr scale, Expr zero) {
  const Expr x = n[0];
  LinearScale how{scale, zero, n.integer("axis", n.opset() < 13 ? 0 : 1)};
  if (scale.rank() != x.rank() || scale.count() == 1 || scale.shape() == Shape{x.count()})
    return how;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (scale.dim(axis).is_constant() && x.dim(axis).is_constant() &&
        scale.dim(axis) != x.dim(axis))
      how.axis = axis;
  }
  const int axis = normal_axis(how.axis, x.rank());
  how.block =
      n.integer("block_size", 0) != 0
          ? n.positive("block_size")
          : fixed_size(n.region(), ceil_div(x.dim(axis), scale.dim(axis)), "the size of a block");
  return how;
}

template <DataType Type>
Items quantize_to(Call& n) {
  const Expr scale = stored_as(n[1], DataType::float8_e8m0fnu);
  return {quantize_linear(n[0], tensorrt_scale(n, scale, n.optional(2)), Type, DataType::float32)};
}

// Weights that ModelOpt has not yet compressed are floats, which stand for their quantised form.
template <DataType Type>
Items dequantize_from(Call& n) {
  const LinearScale how =
      tensorrt_scale(n, stored_as(n[1], DataType::float8_e8m0fnu), n.optional(2));
  Expr values = Type == DataType::int4 ? n[0] : stored_as(n[0], Type);
  const bool is_compressed = is_opaque(values.dtype()) || is_integer(values.dtype());
  if (!is_compressed) values = quantize_linear(values, how, Type, DataType::float32);
  const DataType type = is_compressed ? decoded(how.scale).dtype() : n[0].dtype();
  return {dequantize_linear(values, how, n.type("output_dtype", type))};
}

struct BlockQuantized {
  Expr values;
  Expr scales;
};

// Each block's scale maps its largest magnitude to the type's, and is itself stored in
// `scale_type`, in units of `unit`.
BlockQuantized quantize_blocks(Expr x, int axis, std::int64_t block, DataType type,
                               DataType scale_type, Expr unit) {
  const double largest = type == DataType::float4_e2m1fn ? 6 : 448;
  const Dim count = ceil_div(x.dim(axis), block);
  const Expr blocks =
      x.widened().pad(axis, 0, count * block - x.dim(axis)).split_axis(axis, {count, block});
  const Expr scales = convert(abs(blocks).max({axis + 1}) / largest / unit, scale_type);
  const Expr step = decoded(scales) * unit;
  const Expr scaled = select(equal(step, 0), 0, blocks / step);
  return {convert(scaled.merge_axes(axis, 2).slice(axis, 0, x.dim(axis)), type),
          scales.squeeze(axis + 1)};
}

BlockQuantized quantize_mxfp8(const Call& n) {
  return quantize_blocks(n[0], n.axis(-1, n[0].rank()), n.positive("block_size", 32),
                         DataType::float8_e4m3fn, DataType::float8_e8m0fnu,
                         n.region().number(DataType::float32, 1));
}

Items dynamic_mxfp8(Call& n) {
  const auto [values, scales] = quantize_mxfp8(n);
  return {values, scales};
}

Items dequantize_mxfp8(Call& n) {
  const DataType type = n.type("output_dtype", DataType::float32);
  if (is_opaque(n[0].dtype()) || is_integer(n[0].dtype())) {
    return {dequantize_from<DataType::float8_e4m3fn>(n)[0].tensor.cast(type)};
  }
  // The scale beside uncompressed weights is a placeholder.
  const auto [values, scales] = quantize_mxfp8(n);
  return {dequantize_linear(
      values, {scales, {}, n.integer("axis", -1), n.positive("block_size", 32)}, type)};
}

Items dynamic_nvfp4(Call& n) {
  const auto [values, scales] = quantize_blocks(
      n[0], n.axis(1, n[0].rank()), n.positive("block_size", 16), DataType::float4_e2m1fn,
      DataType::float8_e4m3fn, n[1].scalar().cast(DataType::float32));
  return {values, scales};
}

// Uncompressed weights, whose scales are in units that give the largest the whole range of float8.
Items simulate_nvfp4(Call& n) {
  const std::int64_t block = n.positive("block_size", 16);
  const Expr unit = abs(n[0].widened()).flat().max({0}).scalar() / 6 / 448;
  const Expr safe_unit = select(equal(unit, 0), 1, unit);
  const auto [values, scales] =
      quantize_blocks(n[0], n[0].of_rank_at_least(1).rank() - 1, block, DataType::float4_e2m1fn,
                      DataType::float8_e4m3fn, safe_unit);
  return {dequantize_linear(values, {decoded(scales) * safe_unit, {}, -1, block}, n[0].dtype())};
}

}  // namespace

Operators tensorrt_operators() {
  using enum DataType;
  constexpr std::string_view kToFloats = "axis block_size output_dtype";
  constexpr std::string_view kToFloat8 = "axis block_size output_dtype=17";
  constexpr std::string_view kAnyDomain = "In any domain.";
  return {
      {"TRT_FP4DynamicQuantize", 2, dynamic_nvfp4, "axis block_size scale_type=17", kAnyDomain},
      {"TRT_FP4QDQ", 1, simulate_nvfp4, "block_size", kAnyDomain},
      {"TRT_FP8DequantizeLinear", 3, dequantize_from<float8_e4m3fn>, kToFloats, kAnyDomain},
      {"TRT_FP8QuantizeLinear", 3, quantize_to<float8_e4m3fn>, kToFloat8, kAnyDomain},
      {"TRT_INT4DequantizeLinear", 3, dequantize_from<int4>, kToFloats, kAnyDomain},
      {"TRT_INT4QuantizeLinear", 3, quantize_to<int4>, "axis block_size output_dtype=22",
       kAnyDomain},
      {"TRT_MXFP8DequantizeLinear", 2, dequantize_mxfp8, kToFloats, kAnyDomain},
      {"TRT_MXFP8DynamicQuantize", 1, dynamic_mxfp8, kToFloat8, kAnyDomain},
      {"TRT_MXFP8QuantizeLinear", 2, quantize_to<float8_e4m3fn>, kToFloat8, kAnyDomain},
      {"trt.DequantizeLinear", 3, dequantize_from<int4>, kToFloats,
       "Floats are first quantised to int4, as ModelOpt's export would."},
  };
}

}  // namespace tinforge::importer
