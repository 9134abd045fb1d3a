#include "frontend/low_bit_types.hpp"

#include <cmath>
#include <optional>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

constexpr int kMantissaBits = 23;  // Of float32.
constexpr int kBias = 127;

struct FloatFormat {
  int mantissa_bits;
  int bias;
  int sign_bit;
  int largest;   // The code of the largest finite value.
  int overflow;  // What lies beyond it: infinity, NaN or, with neither, itself.
  int nan;
  bool has_negative_zero;
};

FloatFormat format_of(DataType type) {
  switch (type) {
    case float8_e4m3fn: return {3, 7, 0x80, 0x7e, 0x7f, 0x7f, true};
    case float8_e4m3fnuz: return {3, 8, 0x80, 0x7f, 0x80, 0x80, false};
    case float8_e5m2: return {2, 15, 0x80, 0x7b, 0x7c, 0x7e, true};
    case float8_e5m2fnuz: return {2, 16, 0x80, 0x7f, 0x80, 0x80, false};
    default: return {1, 1, 0x8, 0x7, 0x7, 0x8, true};
  }
}

double value_of(int code, DataType type) {
  if (type == float8_e8m0fnu) return code == 0xff ? NAN : std::ldexp(1, code - kBias);
  const FloatFormat format = format_of(type);
  const int magnitude = code % format.sign_bit;
  const double sign = code / format.sign_bit % 2 == 0 ? 1 : -1;
  if (!format.has_negative_zero && code == format.nan) return NAN;
  if (magnitude > format.largest) {
    return magnitude == format.overflow && format.overflow != format.nan ? sign * kInfinity : NAN;
  }
  const int one = 1 << format.mantissa_bits;
  const int exponent = magnitude / one;
  return sign * std::ldexp(magnitude % one + (exponent > 0 ? one : 0),
                           std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

Expr look_up(Expr x, DataType type, double factor) {
  std::vector<double> table(256);
  for (int code = 0; code < std::ssize(table); ++code)
    table[code] = factor * value_of(code, x.dtype());
  return x.region()
      .tensor(converted(float_tensor(float32, {std::ssize(table)}, table), type))
      .take(0, x.bitcast(uint8).cast(int64));
}

Expr decoded_float(Expr x) {
  if (x.dtype() == float8_e4m3fn) return x.bitcast(uint8).apply(Opcode::from_float8);
  return look_up(x, float32, 1);
}

bool is_absent_or_zero(Expr zero) {
  if (!zero) return true;
  const std::optional<Tensor> known = constant_value(decoded(zero));
  return known && largest_magnitude(*known) == 0;
}

Expr encoded_float(Expr x, const FloatFormat& format, bool saturates) {
  const Expr is_nan = x.apply(Opcode::is_nan);
  const Expr magnitude = select(is_nan, 0, minimum(abs(x), 1 << 20));
  // Counts units of the last place. Subnormals share the smallest exponent, and a mantissa that
  // rounds up carries into the next by itself.
  const int smallest = kBias + 1 - format.bias;
  const Expr exponent = maximum(magnitude.bitcast(uint32) >> kMantissaBits, smallest);
  const Expr per_unit =
      ((2 * kBias + format.mantissa_bits - exponent) << kMantissaBits).bitcast(float32);
  Expr code = (magnitude * per_unit).apply(Opcode::round).cast(uint32) +
              ((exponent - smallest) << format.mantissa_bits);
  code = select(code > format.largest, saturates ? format.largest : format.overflow, code);
  Expr sign = (x.bitcast(uint32) >> 31) * format.sign_bit;
  if (!format.has_negative_zero) sign = select(equal(code, 0), 0, sign);
  return select(is_nan, format.nan, code | sign);
}

Expr encoded_power_of_two(Expr x, Rounding rounding) {
  constexpr int kNan = 0xff;
  constexpr int kWhole = 1 << kMantissaBits;
  const Expr bits = abs(x).bitcast(uint32);
  const int increment = rounding.power_mode == "up"     ? kWhole - 1
                        : rounding.power_mode == "down" ? 0
                                                        : kWhole / 2;
  const Expr code = minimum((bits + increment) >> kMantissaBits, rounding.saturates ? 0xfe : kNan);
  return select(x.apply(Opcode::is_nan), kNan, code);
}

// A scale or zero point, made to broadcast against `x`.
Expr spread(const LinearScale& how, Expr parameter, Expr x) {
  parameter = decoded(parameter);
  if (parameter.count() == 1 || how.scale.count() == 1) return parameter.scalar();
  const int axis = normal_axis(how.axis, x.rank());
  if (how.block == 0) return parameter.of_rank(1).along(axis, x.rank());
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(x.dim(axis), how.block);
  const Expr single = parameter.of_shape(blocks).unsqueeze(axis + 1);
  blocks.insert(blocks.begin() + axis + 1, how.block);
  return single.broadcast_to(blocks).merge_axes(axis, 2).slice(axis, 0, x.dim(axis));
}

}  // namespace

bool is_narrow_float(DataType type) { return type >= float8_e4m3fn && type <= float4_e2m1fn; }

std::pair<std::int64_t, std::int64_t> integer_range(DataType type) {
  if (type < int4 && (!is_integer(type) || size_of(type) > 4)) {
    fail<ModelError>("{} is not a type to quantize to", type);
  }
  const std::int64_t bits = type >= int2 ? 2 : type >= int4 ? 4 : 8 * width_of(type);
  const std::int64_t count = std::int64_t{1} << bits;
  if (is_signed_integer(type) || type == int4 || type == int2) return {-count / 2, count / 2 - 1};
  return {0, count - 1};
}

Expr decoded(Expr x) {
  if (!is_opaque(x.dtype())) return x;
  if (is_narrow_float(x.dtype())) return decoded_float(x);
  const auto [low, high] = integer_range(x.dtype());
  const Expr code = x.bitcast(int8) & (high - low);
  return low == 0 ? code : (code ^ -low) + low;
}

Expr convert(Expr x, DataType type, Rounding rounding) {
  if (x.dtype() == type) return x;
  x = decoded(x);
  if (!is_opaque(type)) return x.cast(type);
  if (type == float8_e8m0fnu) {
    x = encoded_power_of_two(x.cast(float32), rounding);
  } else if (type == float8_e4m3fn && rounding.saturates) {
    x = x.cast(float32).apply(Opcode::to_float8);
  } else if (is_narrow_float(type)) {
    x = encoded_float(x.cast(float32), format_of(type), rounding.saturates);
  } else {
    const auto [low, high] = integer_range(type);
    x = x.cast(int32) & (high - low);
  }
  return x.cast(uint8).bitcast(type);
}

Expr quantized(Expr scaled, Expr zero, DataType type, Rounding rounding) {
  if (!is_narrow_float(type)) scaled = scaled.apply(Opcode::round);
  if (zero) scaled = scaled + decoded(zero).cast(scaled.dtype());
  if (is_narrow_float(type)) return convert(scaled, type, rounding);
  const auto [low, high] = integer_range(type);
  scaled = clamp(scaled, low, high);
  // A cast turns NaN into 0, and ONNX Runtime into the lowest code. Its quantiser's models rely on
  // that, where the mask of an attention has an infinite scale.
  if (low < 0) {
    const DataType wide = scaled.dtype();
    scaled = (scaled - low).cast(size_of(type) == 1 ? uint8 : uint32).cast(wide) + low;
  }
  return convert(scaled, type);
}

Expr quantize_linear(Expr x, const LinearScale& how, DataType type, DataType precision,
                     Rounding rounding) {
  const Expr scaled = (x.cast(precision) / spread(how, how.scale, x).cast(precision)).widened();
  return quantized(scaled, how.zero ? spread(how, how.zero, x) : Expr(), type, rounding);
}

Expr dequantize_linear(Expr codes, const LinearScale& how, DataType type) {
  const DataType wide = compute_type(type);
  if (codes.dtype() == float4_e2m1fn && is_absent_or_zero(how.zero)) {
    // Twice each value is an integer, so that weights can stay in bytes.
    const Expr doubled = look_up(codes, int8, 2).cast(wide);
    return (doubled * spread(how, decoded(how.scale).cast(wide) * 0.5, codes)).cast(type);
  }
  Expr x = decoded(codes).cast(wide);
  if (how.zero) x = x - spread(how, how.zero, x).cast(wide);
  return (x * spread(how, how.scale, codes).cast(wide)).cast(type);
}

Expr unpack_fields(Expr bytes, std::int64_t bits) {
  if (bytes.dtype() != uint8)
    fail<ModelError>("packed values must be uint8, not {}", bytes.dtype());
  if (bits == 8) return bytes;
  const Expr shifts = (bytes.region().positions(8 / bits) * bits).cast(uint8);
  return ((bytes.unsqueeze(-1) >> shifts) & ((1 << bits) - 1)).merge_axes(-2, 2);
}

Quantization quantized_by_range(Expr x) {
  const Expr low = minimum(x.flat().min({0}), 0).scalar();
  const Expr range = maximum(x.flat().max({0}), 0).scalar() - low;
  const Expr scale = select(equal(range, 0), 1, range / 255);
  const Expr zero = quantized(-low / scale, {}, uint8);
  return {quantized(x / scale, zero, uint8), scale, zero};
}

}  // namespace tinforge::importer
