#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Formats of 8 bits or fewer that kernels only move and bit-cast, never compute in.
constexpr bool is_opaque(DataType type) { return type >= DataType::float8_e4m3fn; }
constexpr bool is_float(DataType type) {
  return type >= DataType::float16 && type <= DataType::float64;
}
constexpr bool is_half(DataType type) {
  return type == DataType::float16 || type == DataType::bfloat16;
}
constexpr bool is_signed_integer(DataType type) {
  return type >= DataType::int8 && type <= DataType::int64;
}
constexpr bool is_integer(DataType type) {
  return type >= DataType::int8 && type <= DataType::uint64;
}
constexpr bool is_byte(DataType type) { return type == DataType::int8 || type == DataType::uint8; }
/// The types whose products are summed in a wider one.
constexpr bool is_8_bit_quantized(DataType type) {
  return is_byte(type) || type == DataType::float8_e4m3fn;
}
/// The type that arithmetic on `type` is carried out in.
constexpr DataType compute_type(DataType type) { return is_half(type) ? DataType::float32 : type; }

/// `size_of`, for signed arithmetic.
inline std::int64_t width_of(DataType type) { return static_cast<std::int64_t>(size_of(type)); }

std::optional<DataType> parse_data_type(std::string_view name);
inline std::string_view format_as(DataType type) { return name_of(type); }

float float16_to_float(std::uint16_t bits);
float bfloat16_to_float(std::uint16_t bits);
/// Both round to nearest even.
std::uint16_t float_to_float16(float value);
std::uint16_t float_to_bfloat16(float value);
/// For float8_e4m3fn. Rounding is to nearest even, and saturates.
float float8_to_float(std::uint8_t bits);
std::uint8_t float_to_float8(float value);

/// Of an element in a file, where those narrower than a byte are packed.
inline std::int64_t bits_of(DataType type) {
  return type >= DataType::int2 ? 2 : type >= DataType::float4_e2m1fn ? 4 : 8 * width_of(type);
}

}  // namespace tinforge

#pragma GCC visibility pop
