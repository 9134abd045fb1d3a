#pragma once

#include <string_view>
#include <utility>

#include "frontend/region.hpp"

/// The types of 8 bits or fewer that kernels cannot compute in, converted by arithmetic on bits.
namespace tinforge::importer {

/// Narrow floats as float32, narrow integers as int8, and any other tensor as it is.
Expr decoded(Expr x);

struct Rounding {
  /// Whether values beyond a float8's range become its largest, rather than infinity or NaN.
  bool saturates = true;
  /// For float8_e8m0fnu: "up", "down" or "nearest".
  std::string_view power_mode = "up";
};

/// A cast between any two types.
Expr convert(Expr x, DataType type, Rounding rounding = {});

/// Rounds, shifts and saturates. `scaled` is in units of the scale, and `zero` may be empty.
Expr quantized(Expr scaled, Expr zero, DataType type, Rounding rounding = {});

/// A scale and a zero point, which may be empty: for a whole tensor, for each slice along `axis`,
/// or for each `block` of elements along it.
struct LinearScale {
  Expr scale;
  Expr zero;
  std::int64_t axis = 1;
  std::int64_t block = 0;
};
/// Divides in `precision`.
Expr quantize_linear(Expr x, const LinearScale& how, DataType type, DataType precision,
                     Rounding rounding = {});
Expr dequantize_linear(Expr codes, const LinearScale& how, DataType type);

/// Splits each byte along the last axis into its fields of 1, 2, 4 or 8 bits, lowest first.
Expr unpack_fields(Expr bytes, std::int64_t bits);

struct Quantization {
  Expr values;
  Expr scale;
  Expr zero;
};
/// To uint8, over the range that the tensor and 0 span.
Quantization quantized_by_range(Expr x);

bool is_narrow_float(DataType type);
/// The lowest and highest value of an integer type of 32 bits or fewer.
std::pair<std::int64_t, std::int64_t> integer_range(DataType type);

}  // namespace tinforge::importer
