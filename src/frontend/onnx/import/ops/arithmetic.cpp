#include <algorithm>

#include "frontend/formulas.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

template <Opcode Code>
Items unary(Call& n) {
  return {n[0].apply(Code)};
}

// Before opset 7, the second operand may line up with any axis of the first.
Expr second_operand(Call& n) {
  if (!n.has("axis") || !n.flag("broadcast") || n[1].count() == 1) return n[1];
  Expr y = n[1];
  while (y.rank() < n[0].rank() - n.axis(0, n[0].rank())) y = y.unsqueeze(-1);
  return y;
}

template <Opcode Code>
Items ordered(Call& n) {
  return {binary(Code, n[0], second_operand(n))};
}

template <Opcode Code>
Items swapped(Call& n) {
  return {binary(Code, second_operand(n), n[0])};
}

template <Opcode Code>
Items chained(Call& n) {
  Expr total = n[0];
  for (const Expr& x : n.tensors(1)) total = binary(Code, total, x);
  return {total};
}

// One addition is rounded once as it is.
Items sum(Call& n) {
  return n.input_count() > 2 ? in_float32<chained<Opcode::add>>(n) : chained<Opcode::add>(n);
}

Items mean(Call& n) { return {chained<Opcode::add>(n)[0].tensor / n.input_count()}; }

// Exporters round sizes that are already integers.
template <Opcode Code>
Items rounded(Call& n) {
  return {is_integer(n[0].dtype()) ? n[0] : n[0].apply(Code)};
}

Items error_function(Call& n) {
  const Expr x = is_integer(n[0].dtype()) ? n[0].cast(DataType::float64) : n[0];
  return {x.apply(Opcode::erf).cast(n[0].dtype())};
}

Expr divisor(Call& n) { return n.region().wrap(n.region().checked_divisor(second_operand(n))); }

Items divide(Call& n) { return {binary(Opcode::div, n[0], divisor(n))}; }

Items reciprocal(Call& n) { return {1 / n[0]}; }

// Halving the smallest numbers would lose them.
Items expm1(Call& n) { return {select(abs(n[0]) < 1e-17, n[0], exp_minus_one(n[0]))}; }

Items sign(Call& n) {
  const Expr x = n[0];
  return {select(x > 0, 1, select(x < 0, -1, x))};
}

Items power(Call& n) {
  const Expr base = n[0];
  const Expr exponent = second_operand(n);
  DataType type = base.dtype();
  if (exponent.dtype() != type) {
    type = is_integer(type) ? (is_float(exponent.dtype()) ? DataType::float64 : DataType::int64)
                            : compute_type(type);
  }
  return {binary(Opcode::pow, base.cast(type), exponent.cast(type)).cast(base.dtype())};
}

bool holds_only_sizes(Expr x) {
  const auto sizes = known_sizes(x);
  return sizes &&
         std::ranges::all_of(*sizes, [](const Dim& size) { return size.lower_bound() >= 0; });
}

Items modulo(Call& n) {
  const Expr rest = n[0] % divisor(n);
  if (n.flag("fmod") || (holds_only_sizes(n[0]) && holds_only_sizes(n[1]))) return {rest};
  // With floats, a zero has the divisor's sign too.
  const Expr zero = is_float(rest.dtype()) ? abs(rest) * clamp(n[1], -1, 1) : rest;
  return {select(equal(rest, 0), zero, select(equal(rest < 0, n[1] < 0), rest, rest + n[1]))};
}

// A negative number shifts right as its complement does, and a negative distance counts as huge.
Items bit_shift(Call& n) {
  using enum DataType;
  const bool is_left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const Expr x = n[0];
  if (!is_signed_integer(x.dtype())) return {is_left ? x << n[1] : x >> n[1]};
  const std::int64_t width = width_of(x.dtype());
  const DataType bits = width == 1 ? uint8 : width == 2 ? uint16 : width == 4 ? uint32 : uint64;
  const Expr distance = n[1].bitcast(bits);
  if (is_left) return {(x.bitcast(bits) << distance).bitcast(x.dtype())};
  const Expr shifted = (select(x < 0, ~x, x).bitcast(bits) >> distance).bitcast(x.dtype());
  return {select(x < 0, ~shifted, shifted)};
}

Items is_nan(Call& n) { return {decoded(n[0]).apply(Opcode::is_nan)}; }

Items is_infinite(Call& n) {
  const Expr x = decoded(n[0]);
  const bool negative = n.flag("detect_negative", true);
  const bool positive = n.flag("detect_positive", true);
  if (!negative && !positive) return {n.region().zeros(DataType::boolean, x.shape())};
  return {equal(negative && positive ? abs(x) : x, positive ? kInfinity : -kInfinity)};
}

Items where(Call& n) { return {select(n[0], n[1], n[2])}; }

}  // namespace

Operators arithmetic_operators() {
  constexpr std::string_view kOld = "axis broadcast";
  return {
      {"Abs", 1, unary<Opcode::abs>},
      {"Acos", 1, unary<Opcode::acos>},
      {"Acosh", 1, unary<Opcode::acosh>},
      {"Add", 2, ordered<Opcode::add>, kOld},
      {"And", 2, ordered<Opcode::bit_and>, kOld},
      {"Asin", 1, unary<Opcode::asin>},
      {"Asinh", 1, unary<Opcode::asinh>},
      {"Atan", 1, unary<Opcode::atan>},
      {"Atanh", 1, unary<Opcode::atanh>},
      {"BitShift", 2, bit_shift, "direction"},
      {"BitwiseAnd", 2, ordered<Opcode::bit_and>},
      {"BitwiseNot", 1, unary<Opcode::bit_not>},
      {"BitwiseOr", 2, ordered<Opcode::bit_or>},
      {"BitwiseXor", 2, ordered<Opcode::bit_xor>},
      {"Ceil", 1, rounded<Opcode::ceil>},
      {"Cos", 1, unary<Opcode::cos>},
      {"Cosh", 1, unary<Opcode::cosh>},
      {"Div", 2, divide, kOld},
      {"Equal", 2, ordered<Opcode::equal>, kOld},
      {"Erf", 1, error_function},
      {"Exp", 1, unary<Opcode::exp>},
      {"Expm1", 1, in_float32<expm1>},
      {"Floor", 1, rounded<Opcode::floor>},
      {"Greater", 2, swapped<Opcode::less>, kOld},
      {"GreaterOrEqual", 2, swapped<Opcode::less_equal>},
      {"IsInf", 1, is_infinite, "detect_negative detect_positive"},
      {"IsNaN", 1, is_nan},
      {"Less", 2, ordered<Opcode::less>, kOld},
      {"LessOrEqual", 2, ordered<Opcode::less_equal>},
      {"Log", 1, unary<Opcode::log>},
      {"Log1p", 1, unary<Opcode::log1p>},
      {"Max", kVariadic, chained<Opcode::max>},
      {"Mean", kVariadic, in_float32<mean>},
      {"Min", kVariadic, chained<Opcode::min>},
      {"Mod", 2, modulo, "fmod"},
      {"Mul", 2, ordered<Opcode::mul>, kOld},
      {"Neg", 1, unary<Opcode::neg>},
      {"Not", 1, unary<Opcode::bit_not>},
      {"Or", 2, ordered<Opcode::bit_or>, kOld},
      {"Pow", 2, power, kOld},
      {"Reciprocal", 1, reciprocal},
      {"Round", 1, rounded<Opcode::round>},
      {"Sign", 1, sign},
      {"Sin", 1, unary<Opcode::sin>},
      {"Sinh", 1, unary<Opcode::sinh>},
      {"Sqrt", 1, unary<Opcode::sqrt>},
      {"Sub", 2, ordered<Opcode::sub>, kOld},
      {"Sum", kVariadic, sum},
      {"Tan", 1, unary<Opcode::tan>},
      {"Where", 3, where},
      {"Xor", 2, ordered<Opcode::bit_xor>, kOld},
  };
}

}  // namespace tinforge::importer
