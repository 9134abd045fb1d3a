// Algebraic simplification and strength reduction of pointwise ops, and sinking of broadcasts below
// them. The rules hold for NaN, infinities and -0 too, which is why x + 0 stays for floats.

#include <cmath>
#include <cstring>

#include "passes/canonical.hpp"

namespace tinforge {
namespace {

Value as_scalar_if_uniform(Builder& b, Value x) {
  const auto* constant = x.as<op::Constant>();
  if (constant == nullptr || constant->value.size() < 2) return x;
  const std::size_t width = size_of(x.dtype());
  const auto* bytes = static_cast<const std::byte*>(constant->value.data());
  if (std::memcmp(bytes, bytes + width, constant->value.bytes() - width) != 0) return x;
  Tensor one(x.dtype(), Ints(x.rank(), 1));
  std::memcpy(one.data(), bytes, width);
  return b.constant(one);
}

std::optional<Value> expand_power(Builder& b, Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return b.mul(x, x);
  if (exponent == 3) return b.mul(b.mul(x, x), x);
  if (exponent == 4) return b.mul(b.mul(x, x), b.mul(x, x));
  if (!is_float(x.dtype())) return std::nullopt;
  if (std::abs(exponent) == 0.5) {
    // Unlike a root, a power drops the sign of -0 and of -inf.
    const Value size = b.unary(Opcode::abs, x);
    const Value has_root = b.binary(Opcode::bit_or, b.binary(Opcode::equal, x, 0),
                                    b.binary(Opcode::equal, size, HUGE_VAL));
    return b.unary(exponent > 0 ? Opcode::sqrt : Opcode::rsqrt, b.select(has_root, size, x));
  }
  if (exponent == -1) return b.div(b.scalar(x.dtype(), 1), x);
  return std::nullopt;
}

bool counts_up_from_zero(Value x) {
  while (is_view(x.node().op)) x = x.input(0);
  return x.as<op::Iota>() != nullptr;
}

// The result may have size 1 on axes where the op's has not.
std::optional<Value> drop_identity(Builder& b, Opcode opcode, const Values& in) {
  if (arity(opcode) == 1) return std::nullopt;
  const std::optional<double> left = scalar_of(in[0]);
  const std::optional<double> right = scalar_of(in[1]);
  const DataType type = in.back().dtype();
  const auto without = [&](double neutral) -> std::optional<Value> {
    if (right == neutral) return in[0];
    return left == neutral ? std::optional(in[1]) : std::nullopt;
  };
  switch (opcode) {
    case Opcode::select: return left ? std::optional(in[*left != 0 ? 1 : 2]) : std::nullopt;
    case Opcode::mul: return without(1);
    case Opcode::add: return is_float(type) ? std::nullopt : without(0);
    case Opcode::bit_and: return type == DataType::boolean ? without(1) : std::nullopt;
    case Opcode::bit_or: return without(0);
    case Opcode::pow: return right ? expand_power(b, in[0], *right) : std::nullopt;
    case Opcode::less_equal:
      if (left != 0 || !counts_up_from_zero(in[1])) return std::nullopt;
      return b.with_rank(b.integer(DataType::boolean, 1), in[1].rank());
    case Opcode::div: {
      // Only a power of two has an exact reciprocal.
      int exponent = 0;
      if (!is_float(type) || !right || std::frexp(*right, &exponent) != 0.5 ||
          std::abs(exponent) > 14) {
        return std::nullopt;
      }
      return b.mul(in[0], 1 / *right);
    }
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Value> simplify_pointwise(Builder& b, const op::Pointwise& pointwise,
                                        const Values& in) {
  Values unbroadcast;
  std::vector<TensorType> types;
  for (const Value& operand : in) {
    unbroadcast.push_back(as_scalar_if_uniform(b, without_broadcast(operand)));
    types.push_back(operand.type());
  }
  const std::optional<Value> result =
      unbroadcast != in ? b.emit(pointwise, unbroadcast) : drop_identity(b, pointwise.opcode, in);
  if (!result) return std::nullopt;
  return b.emit(op::Broadcast{infer_types(pointwise, types)[0].shape}, {*result});
}

}  // namespace tinforge
