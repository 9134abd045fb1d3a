#include "backends/cuda/codegen/saturating_cast.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/kernel_source.hpp"
#include "base/convert.hpp"

namespace tinforge::cuda {
namespace {

using Kind = Instruction::Kind;

// Of the values that are not NaN.
struct Bounds {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
};

Bounds bounds_of_byte(DataType type) {
  return type == DataType::int8 ? Bounds{-128, 127} : Bounds{0, 255};
}

Bounds bounds_of(const Program& program, int index, int depth = 0) {
  constexpr int kDeepest = 6;
  const Instruction& step = program.steps[index];
  if (is_byte(step.type)) return bounds_of_byte(step.type);
  if (step.type != DataType::float32 || depth > kDeepest) return {};
  if (step.kind == Kind::constant) {
    const double value = to_vector<double>(step.value)[0];
    return std::isfinite(value) ? Bounds{value, value} : Bounds{};
  }
  if (step.kind != Kind::compute) return {};
  const Bounds a = bounds_of(program, step.operands.front(), depth + 1);
  const Bounds b = step.operands.size() > 1 ? bounds_of(program, step.operands[1], depth + 1) : a;
  switch (step.opcode) {
    case Opcode::cast:
    case Opcode::checked_finite: return a;
    case Opcode::round: return {std::floor(a.low), std::ceil(a.high)};
    case Opcode::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Opcode::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Opcode::add: return {a.low + b.low, a.high + b.high};
    case Opcode::sub: return {a.low - b.high, a.high - b.low};
    default: return {};
  }
}

}  // namespace

std::optional<SaturatingCast> saturating_cast_of(const Program& program, int step) {
  const Instruction& last = program.steps[step];
  if (last.kind != Kind::compute) return std::nullopt;
  int source = last.operands[0];
  if (last.opcode == Opcode::to_float8) return SaturatingCast{source, "Float8Quantizer"};
  if (last.opcode != Opcode::cast || !is_byte(last.type) ||
      program.steps[source].type != DataType::float32) {
    return std::nullopt;
  }
  // A cast wraps around, so it may saturate only what is in range.
  const Bounds limits = bounds_of_byte(last.type);
  const Bounds found = bounds_of(program, source);
  if (found.low < limits.low || found.high > limits.high) return std::nullopt;
  bool rounds = false;
  while (program.steps[source].kind == Kind::compute) {
    const Instruction& own = program.steps[source];
    const bool is_constant = program.steps[own.operands.back()].kind == Kind::constant;
    const Bounds bound = is_constant ? bounds_of(program, own.operands.back()) : Bounds{};
    const bool is_done_anyway = own.opcode == Opcode::round ||
                                (own.opcode == Opcode::min && bound.low >= limits.high) ||
                                (own.opcode == Opcode::max && bound.high <= limits.low);
    if (!is_done_anyway) break;
    rounds |= own.opcode == Opcode::round;
    source = own.operands[0];
  }
  return SaturatingCast{source,
                        fmt::format("IntegerQuantizer<{}, {}>", stored_type(last.type), rounds)};
}

}  // namespace tinforge::cuda
