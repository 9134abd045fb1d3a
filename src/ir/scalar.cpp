#include "ir/scalar.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>

#include "base/convert.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr auto kOpcodeNames = std::to_array<std::string_view>({"cast",
                                                               "bitcast",
                                                               "neg",
                                                               "abs",
                                                               "bit_not",
                                                               "from_float8",
                                                               "checked_divisor",
                                                               "is_nan",
                                                               "to_float8",
                                                               "checked_float16",
                                                               "checked_bfloat16",
                                                               "checked_finite",
                                                               "floor",
                                                               "ceil",
                                                               "round",
                                                               "sqrt",
                                                               "rsqrt",
                                                               "exp",
                                                               "log",
                                                               "log1p",
                                                               "sin",
                                                               "cos",
                                                               "tan",
                                                               "asin",
                                                               "acos",
                                                               "atan",
                                                               "sinh",
                                                               "cosh",
                                                               "tanh",
                                                               "asinh",
                                                               "acosh",
                                                               "atanh",
                                                               "erf",
                                                               "sigmoid",
                                                               "gelu",
                                                               "gelu_tanh",
                                                               "add",
                                                               "sub",
                                                               "mul",
                                                               "div",
                                                               "rem",
                                                               "pow",
                                                               "min",
                                                               "max",
                                                               "bit_and",
                                                               "bit_or",
                                                               "bit_xor",
                                                               "shift_left",
                                                               "shift_right",
                                                               "equal",
                                                               "less",
                                                               "less_equal",
                                                               "checked_index",
                                                               "select"});
static_assert(kOpcodeNames.size() == static_cast<std::size_t>(Opcode::select) + 1);

constexpr std::int64_t kChunk = 256;

// Updates `left` in place from `left` and `right`.
template <class Wide>
struct Chunk {
  std::array<Wide, kChunk> left;
  std::array<Wide, kChunk> right;
  std::int64_t count = 0;

  template <class Function>
  void map(const Function& function) {
    for (std::int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, Wide>) {
        left[i] = static_cast<Wide>(function(left[i]));
      } else {
        left[i] = static_cast<Wide>(function(left[i], right[i]));
      }
    }
  }
};

double gelu_tanh(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void compute_chunk(Opcode opcode, DataType /*type*/, Chunk<double>& chunk) {
  switch (opcode) {
    case Opcode::neg: return chunk.map([](double x) { return -x; });
    case Opcode::abs: return chunk.map([](double x) { return std::abs(x); });
    case Opcode::is_nan: return chunk.map([](double x) { return std::isnan(x); });
    case Opcode::floor: return chunk.map([](double x) { return std::floor(x); });
    case Opcode::ceil: return chunk.map([](double x) { return std::ceil(x); });
    case Opcode::round: return chunk.map([](double x) { return std::nearbyint(x); });
    case Opcode::sqrt: return chunk.map([](double x) { return std::sqrt(x); });
    case Opcode::rsqrt: return chunk.map([](double x) { return 1 / std::sqrt(x); });
    case Opcode::exp: return chunk.map([](double x) { return std::exp(x); });
    case Opcode::log: return chunk.map([](double x) { return std::log(x); });
    case Opcode::log1p: return chunk.map([](double x) { return std::log1p(x); });
    case Opcode::sin: return chunk.map([](double x) { return std::sin(x); });
    case Opcode::cos: return chunk.map([](double x) { return std::cos(x); });
    case Opcode::tan: return chunk.map([](double x) { return std::tan(x); });
    case Opcode::asin: return chunk.map([](double x) { return std::asin(x); });
    case Opcode::acos: return chunk.map([](double x) { return std::acos(x); });
    case Opcode::atan: return chunk.map([](double x) { return std::atan(x); });
    case Opcode::sinh: return chunk.map([](double x) { return std::sinh(x); });
    case Opcode::cosh: return chunk.map([](double x) { return std::cosh(x); });
    case Opcode::tanh: return chunk.map([](double x) { return std::tanh(x); });
    case Opcode::asinh: return chunk.map([](double x) { return std::asinh(x); });
    case Opcode::acosh: return chunk.map([](double x) { return std::acosh(x); });
    case Opcode::atanh: return chunk.map([](double x) { return std::atanh(x); });
    case Opcode::erf: return chunk.map([](double x) { return std::erf(x); });
    case Opcode::sigmoid: return chunk.map([](double x) { return 1 / (1 + std::exp(-x)); });
    case Opcode::gelu:
      return chunk.map([](double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); });
    case Opcode::gelu_tanh: return chunk.map(gelu_tanh);
    case Opcode::add: return chunk.map([](double a, double b) { return a + b; });
    case Opcode::sub: return chunk.map([](double a, double b) { return a - b; });
    case Opcode::mul: return chunk.map([](double a, double b) { return a * b; });
    case Opcode::div: return chunk.map([](double a, double b) { return a / b; });
    case Opcode::rem: return chunk.map([](double a, double b) { return std::fmod(a, b); });
    case Opcode::pow: return chunk.map([](double a, double b) { return std::pow(a, b); });
    case Opcode::min:
      return chunk.map([](double a, double b) { return a < b || std::isnan(a) ? a : b; });
    case Opcode::max:
      return chunk.map([](double a, double b) { return a > b || std::isnan(a) ? a : b; });
    case Opcode::equal: return chunk.map([](double a, double b) { return a == b; });
    case Opcode::less: return chunk.map([](double a, double b) { return a < b; });
    case Opcode::less_equal: return chunk.map([](double a, double b) { return a <= b; });
    default: fail("{} is not defined for floats", opcode);
  }
}

template <class Integer>
std::uint64_t integer_power(Integer base, Integer exponent) {
  auto factor = static_cast<std::uint64_t>(base);
  if (std::cmp_less(exponent, 0)) {
    if (std::cmp_equal(base, -1)) return exponent % 2 == 0 ? 1 : factor;
    return base == 1 ? 1 : 0;
  }
  std::uint64_t result = 1;
  for (; exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return result;
}

template <class T>
void compute_chunk(Opcode opcode, DataType type, Chunk<T>& chunk) {
  using Bits = std::uint64_t;  // Unsigned arithmetic wraps; signed overflow is undefined.
  const Bits all_ones = type == DataType::boolean ? 1 : ~Bits{0};
  switch (opcode) {
    case Opcode::neg: return chunk.map([](Bits x) { return -x; });
    case Opcode::abs:
      return chunk.map([](T x) { return std::cmp_less(x, 0) ? -Bits(x) : Bits(x); });
    case Opcode::bit_not: return chunk.map([=](Bits x) { return x ^ all_ones; });
    case Opcode::add: return chunk.map([](Bits a, Bits b) { return a + b; });
    case Opcode::sub: return chunk.map([](Bits a, Bits b) { return a - b; });
    case Opcode::mul: return chunk.map([](Bits a, Bits b) { return a * b; });
    case Opcode::div:
      return chunk.map([](T a, T b) {
        return b == 0 ? 0 : std::cmp_equal(b, -1) ? -Bits(a) : Bits(a / b);
      });
    case Opcode::rem:
      return chunk.map([](T a, T b) { return b == 0 || std::cmp_equal(b, -1) ? 0 : a % b; });
    case Opcode::pow: return chunk.map(integer_power<T>);
    case Opcode::min: return chunk.map([](T a, T b) { return std::min(a, b); });
    case Opcode::max: return chunk.map([](T a, T b) { return std::max(a, b); });
    case Opcode::bit_and: return chunk.map([](T a, T b) { return a & b; });
    case Opcode::bit_or: return chunk.map([](T a, T b) { return a | b; });
    case Opcode::bit_xor: return chunk.map([](T a, T b) { return a ^ b; });
    case Opcode::shift_left: return chunk.map([](Bits a, Bits b) { return b < 64 ? a << b : 0; });
    case Opcode::shift_right: return chunk.map([](Bits a, Bits b) { return b < 64 ? a >> b : 0; });
    case Opcode::equal: return chunk.map([](T a, T b) { return a == b; });
    case Opcode::less: return chunk.map([](T a, T b) { return a < b; });
    case Opcode::less_equal: return chunk.map([](T a, T b) { return a <= b; });
    default: fail("{} is not defined for {}", opcode, type);
  }
}

template <class Wide>
void apply_widened(Opcode opcode, DataType type, std::span<const void* const> operands,
                   DataType type_of_result, void* result, std::int64_t count) {
  Chunk<Wide> chunk;
  for (std::int64_t first = 0; first < count; first += kChunk) {
    chunk.count = std::min(kChunk, count - first);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      load_elements(type, static_cast<const std::byte*>(operands[i]) + first * size_of(type),
                    chunk.count, i == 0 ? chunk.left.data() : chunk.right.data());
    }
    if (opcode != Opcode::cast) compute_chunk(opcode, type, chunk);
    store_elements(chunk.left.data(), chunk.count, type_of_result,
                   static_cast<std::byte*>(result) + first * size_of(type_of_result));
  }
}

void select(std::size_t width, std::span<const void* const> operands, void* result,
            std::int64_t count) {
  const auto* condition = static_cast<const std::uint8_t*>(operands[0]);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto* chosen = static_cast<const std::byte*>(operands[condition[i] != 0 ? 1 : 2]);
    std::memmove(static_cast<std::byte*>(result) + i * width, chosen + i * width, width);
  }
}

bool check_indices(std::span<const void* const> operands, void* result, std::int64_t count) {
  bool all_valid = true;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = static_cast<const std::int64_t*>(operands[0])[i];
    const std::int64_t extent = static_cast<const std::int64_t*>(operands[1])[i];
    const bool is_valid = index >= -extent && index < extent;
    static_cast<std::int64_t*>(result)[i] = !is_valid ? 0 : index < 0 ? index + extent : index;
    all_valid &= is_valid;
  }
  return all_valid;
}

bool are_acceptable(Opcode check, DataType type, const void* values, std::int64_t count) {
  if (check == Opcode::checked_divisor) {
    constexpr std::int64_t kZero = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const auto* divisor = static_cast<const std::byte*>(values) + i * size_of(type);
      if (std::memcmp(divisor, &kZero, size_of(type)) == 0) return false;
    }
    return true;
  }
  return std::ranges::all_of(std::span(static_cast<const float*>(values), count), [&](float x) {
    return check == Opcode::checked_finite
               ? std::isfinite(x)
               : !std::isfinite(x) || std::abs(x) < overflow_threshold(check);
  });
}

}  // namespace

std::string_view format_as(Opcode opcode) {
  return kOpcodeNames.at(static_cast<std::size_t>(opcode));
}

std::string_view format_as(ReduceKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>({"sum", "product", "min", "max"});
  return kNames.at(static_cast<std::size_t>(kind));
}

Opcode combiner(ReduceKind kind) {
  constexpr std::array kCombiners{Opcode::add, Opcode::mul, Opcode::min, Opcode::max};
  return kCombiners.at(static_cast<std::size_t>(kind));
}

Tensor identity_of(ReduceKind kind, DataType type) {
  if (kind == ReduceKind::sum || kind == ReduceKind::product) {
    return integer_tensor(type, {}, {kind == ReduceKind::sum ? 0 : 1});
  }
  const bool wants_highest = kind == ReduceKind::min;
  if (is_float(type)) {
    return float_tensor(type, {},
                        {(wants_highest ? 1 : -1) * std::numeric_limits<double>::infinity()});
  }
  if (!is_signed_integer(type)) return integer_tensor(type, {}, {wants_highest ? -1 : 0});
  const std::int64_t highest = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(type));
  return integer_tensor(type, {}, {wants_highest ? highest : -highest - 1});
}

bool apply(Opcode opcode, DataType type, std::span<const void* const> operands,
           DataType type_of_result, void* result, std::int64_t count) {
  if (opcode == Opcode::checked_index) return check_indices(operands, result, count);
  if (opcode == Opcode::bitcast || fault_of(opcode)) {
    std::memmove(result, operands[0], count * size_of(type));
    return opcode == Opcode::bitcast || are_acceptable(opcode, type, result, count);
  }
  if (opcode == Opcode::to_float8) {
    std::ranges::transform(std::span(static_cast<const float*>(operands[0]), count),
                           static_cast<std::uint8_t*>(result), float_to_float8);
  } else if (opcode == Opcode::from_float8) {
    std::ranges::transform(std::span(static_cast<const std::uint8_t*>(operands[0]), count),
                           static_cast<float*>(result), float8_to_float);
  } else if (opcode == Opcode::select) {
    select(size_of(type), operands, result, count);
  } else if (is_float(type)) {
    apply_widened<double>(opcode, type, operands, type_of_result, result, count);
  } else if (type == DataType::uint64) {
    apply_widened<std::uint64_t>(opcode, type, operands, type_of_result, result, count);
  } else {
    apply_widened<std::int64_t>(opcode, type, operands, type_of_result, result, count);
  }
  return true;
}

}  // namespace tinforge
