#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/data_type.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Scalar operations. Operands have one type, but for select's boolean condition. Integers wrap.
enum class Opcode : std::uint8_t {
  // One operand.
  cast,
  bitcast,  ///< To another type of the same width.
  neg,
  abs,
  bit_not,          ///< On booleans, the bit operations are the logical ones.
  from_float8,      ///< From the uint8 bits of a float8_e4m3fn to float32.
  checked_divisor,  ///< The integer itself. Zero makes the run fail.
  is_nan,
  // One float operand.
  to_float8,  ///< From float32 to those bits. It rounds halves to even, and saturates.
  /// The float32 itself. One that is finite, but would not be in this type, makes the run fail.
  checked_float16,
  checked_bfloat16,
  checked_finite,  ///< The float32 itself. A NaN or an infinity makes the run fail.
  floor,
  ceil,
  round,  ///< Halves to even.
  sqrt,
  rsqrt,
  exp,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  gelu,
  gelu_tanh,
  // Two operands.
  add,
  sub,
  mul,
  div,  ///< Integers truncate, and give 0 for a zero divisor.
  rem,  ///< With the dividend's sign. Integers give 0 for a zero divisor.
  pow,  ///< A negative integer exponent truncates the true result.
  min,  ///< min and max give NaN if either operand is NaN.
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  ///< Shifts are for unsigned types; by the type's width or more they give 0.
  shift_right,
  equal,
  less,
  less_equal,
  /// (int64 index, int64 extent): counts a negative index from the end. One that is still out of
  /// range becomes 0 and makes the run fail.
  checked_index,
  // Three operands.
  select,
};

/// Why a `checked_` opcode has made a run fail.
enum class Fault : std::uint8_t { bad_index, zero_divisor, overflow, not_finite };
inline constexpr int kFaultKinds = 4;

constexpr std::optional<Fault> fault_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::checked_index: return Fault::bad_index;
    case Opcode::checked_divisor: return Fault::zero_divisor;
    case Opcode::checked_float16:
    case Opcode::checked_bfloat16: return Fault::overflow;
    case Opcode::checked_finite: return Fault::not_finite;
    default: return std::nullopt;
  }
}
/// Whether it checks that a lower precision can hold a value, and is no part of the model.
constexpr bool checks_range(Opcode opcode) { return fault_of(opcode) >= Fault::overflow; }
/// The least magnitude that checked_float16 or checked_bfloat16 refuses.
constexpr float overflow_threshold(Opcode opcode) {
  return opcode == Opcode::checked_float16 ? 65520.0F : 0x1.FFp127F;
}

enum class ReduceKind : std::uint8_t { sum, product, min, max };

std::string_view format_as(Opcode opcode);
std::string_view format_as(ReduceKind kind);

constexpr int arity(Opcode opcode) {
  return opcode < Opcode::add ? 1 : opcode < Opcode::select ? 2 : 3;
}
constexpr bool needs_float(Opcode opcode) {
  return opcode >= Opcode::is_nan && opcode <= Opcode::gelu_tanh;
}
constexpr bool gives_boolean(Opcode opcode) {
  return opcode == Opcode::is_nan || (opcode >= Opcode::equal && opcode <= Opcode::less_equal);
}
/// The type of the result, for any opcode but cast and bitcast.
constexpr DataType result_type(Opcode opcode, DataType operand) {
  if (opcode == Opcode::to_float8) return DataType::uint8;
  if (opcode == Opcode::from_float8) return DataType::float32;
  return gives_boolean(opcode) ? DataType::boolean : operand;
}
/// Whether computing it again for each use costs more than storing it.
constexpr bool is_expensive(Opcode opcode) {
  return (opcode >= Opcode::sqrt && opcode <= Opcode::gelu_tanh) ||
         (opcode >= Opcode::div && opcode <= Opcode::pow);
}

/// The operation that folds two partial results.
Opcode combiner(ReduceKind kind);
/// The result of reducing nothing, as a rank-0 tensor.
Tensor identity_of(ReduceKind kind, DataType type);

/// The meaning of every opcode: applies it to `count` elements of each operand. `type` is that of
/// the last operand. Returns false if a `checked_` opcode has met its fault.
[[nodiscard]] bool apply(Opcode opcode, DataType type, std::span<const void* const> operands,
                         DataType type_of_result, void* result, std::int64_t count);

}  // namespace tinforge

#pragma GCC visibility pop
