// Interval analysis, with norm bounds for matmuls and normalisations. It bounds finite values only,
// and assumes nothing of the model's inputs.

#include "passes/precision/intervals.hpp"

#include <algorithm>
#include <array>
#include <numbers>

#include "base/convert.hpp"
#include "base/parallel.hpp"

namespace tinforge {
namespace {

using Kind = Instruction::Kind;
using Steps = std::vector<Instruction>;

// Covers the rounding of a layer's operands and accumulators, in any float type.
constexpr double kRoundingMargin = 1.02;
constexpr double kLargestFloat16 = 65504;
constexpr double kLargestBfloat16 = 0x1.FEp127;

Interval within(double magnitude) { return {magnitude, magnitude}; }
Interval either(Interval a, Interval b) {
  return {std::max(a.below, b.below), std::max(a.above, b.above)};
}
Interval negated(Interval a) { return {a.above, a.below}; }
double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }
Interval sum_of(Interval a, Interval b) {
  return {a.below + b.below, a.above + b.above, a.row_length,
          a.row_norm + times(std::sqrt(a.row_length), b.magnitude())};
}

Interval limited_to(Interval interval, DataType type) {
  const double largest = type == DataType::float16    ? kLargestFloat16
                         : type == DataType::bfloat16 ? kLargestBfloat16
                                                      : HUGE_VAL;
  return {std::min(interval.below, largest), std::min(interval.above, largest), interval.row_length,
          interval.row_norm};
}

std::optional<double> finite_constant(const Instruction& step) {
  if (step.kind != Kind::constant) return std::nullopt;
  const double value = to_vector<double>(step.value)[0];
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

// The largest L1 or L2 norm of a row of the matrix, or of a column.
template <bool IsL2>
double largest_norm(std::span<const float> matrix, std::int64_t width, bool is_of_rows) {
  constexpr std::int64_t kParts = 16;
  const auto term = [](float x) { return IsL2 ? x * x : std::abs(x); };
  const std::int64_t rows = std::ssize(matrix) / width;
  std::vector<float> sums(is_of_rows ? rows : kParts * width);
  parallel_for(kParts, std::ssize(matrix) / kParts, [&](std::int64_t part) {
    for (std::int64_t row = part * rows / kParts; row < (part + 1) * rows / kParts; ++row) {
      const float* values = &matrix[row * width];
      if (is_of_rows) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (std::int64_t i = 0; i < width; ++i) sum += term(values[i]);
        sums[row] = sum;
      } else {
        float* columns = &sums[part * width];
#pragma omp simd
        for (std::int64_t i = 0; i < width; ++i) columns[i] += term(values[i]);
      }
    }
  });
  for (std::int64_t i = width; !is_of_rows && i < std::ssize(sums); ++i) sums[i % width] += sums[i];
  const double largest = magnitude_bound({DataType::float32, {std::ssize(sums)}, sums.data()});
  return IsL2 ? std::sqrt(largest) : largest;
}

// The largest norm of the weights that one result of the matmul or convolution reads.
template <bool IsL2>
double gain_of(const Layer& layer, const Tensor& weights) {
  const Operand& operand = layer.inputs[1];
  if (weights.type() != DataType::float32 || weights.size() == 0 ||
      product(operand.shape) != weights.size()) {
    return HUGE_VAL;
  }
  const auto values = weights.values<float>();
  if (layer.as<op::Conv>())
    return largest_norm<IsL2>(values, weights.size() / operand.shape[0].value(), true);
  if (operand.is_dense()) return largest_norm<IsL2>(values, operand.shape.back().value(), false);
  const bool is_transposed = operand.shape.size() == 2 && operand.strides[0] == 1 &&
                             operand.strides[1] == operand.shape[0];
  return is_transposed ? largest_norm<IsL2>(values, operand.shape[0].value(), true) : HUGE_VAL;
}

// Hoelder's inequality: with L2 norms if the operand's rows have a bound, which is far tighter.
double bound_of_matmul(const Layer& layer, Interval left, const Tensor& weights) {
  const Operand& operand = layer.inputs[0];
  if (layer.as<op::MatMul>() && left.row_length > 0 && operand.strides.back() == 1 &&
      operand.shape.back() == left.row_length) {
    // A row of the operand may straddle two of those.
    return times(std::numbers::sqrt2 * left.row_norm, gain_of<true>(layer, weights));
  }
  // Hardly any weights make up for an operand that fills float16's range, so they are not read.
  if (left.magnitude() >= kLargestFloat16) return HUGE_VAL;
  return times(left.magnitude(), gain_of<false>(layer, weights));
}

// 0 unless the program stores rows of one size, each without gaps.
std::int64_t row_length_of(const Program& program) {
  const bool has_rows = program.row_axes == 1 && !program.stores_per_row &&
                        program.store.strides.back() == 1 && program.extents.back().is_constant();
  return has_rows ? program.extents.back().value() : 0;
}

// x * rsqrt(sum(x * x) / n + epsilon), the core of each norm, has an L2 norm of at most sqrt(n).
std::optional<double> bound_of_norm(const Steps& steps, int x, int factor) {
  const auto operands = [&](int step, Opcode opcode) -> std::span<const int> {
    if (steps[step].kind != Kind::compute || steps[step].opcode != opcode) return {};
    return steps[step].operands;
  };
  const auto root = operands(factor, Opcode::rsqrt);
  if (root.empty()) return std::nullopt;
  const auto variance = operands(root[0], Opcode::add);
  // A smaller epsilon would not outweigh squares that underflow.
  if (variance.empty() || finite_constant(steps[variance[1]]).value_or(0) < 1e-30)
    return std::nullopt;
  const auto quotient = operands(variance[0], Opcode::div);
  const auto mean = quotient.empty() ? operands(variance[0], Opcode::mul) : quotient;
  if (mean.empty()) return std::nullopt;
  const Instruction& total = steps[mean[0]];
  const double constant = finite_constant(steps[mean[1]]).value_or(0);
  if (total.kind != Kind::reduce || total.reduction != ReduceKind::sum || constant <= 0 ||
      !std::ranges::equal(operands(total.operands[0], Opcode::mul), std::array{x, x})) {
    return std::nullopt;
  }
  return std::sqrt(quotient.empty() ? 1 / constant : constant);
}

// Refines interval_of by what the program shows: constant operands, and norms.
Interval of_compute(const Program& program, const Instruction& step,
                    const std::vector<Interval>& known) {
  const Steps& steps = program.steps;
  const int first = step.operands[step.operands.size() > 1 ? step.operands.size() - 2 : 0];
  const int last = step.operands.back();
  const Interval a = known[first];
  const Interval b = known[last];
  // Only a constant clamps for certain: the other operand may be an infinity.
  const auto clamp = [&](double Interval::* side) {
    Interval both = either(a, b);
    for (const int operand : {first, last}) {
      if (finite_constant(steps[operand])) both.*side = known[operand].*side;
    }
    return both;
  };
  switch (step.opcode) {
    case Opcode::min: return clamp(&Interval::above);
    case Opcode::max: return clamp(&Interval::below);
    case Opcode::div:
      return within(times(a.magnitude(), 1 / std::abs(finite_constant(steps[last]).value_or(0))));
    case Opcode::mul:
      if (const auto norm = bound_of_norm(steps, first, last))
        return {*norm, *norm, row_length_of(program), *norm};
      [[fallthrough]];
    default: return interval_of(step.opcode, a, b);
  }
}

}  // namespace

Interval interval_of(Opcode opcode, Interval a, Interval b) {
  switch (opcode) {
    case Opcode::cast: return b;
    case Opcode::sigmoid: return {0, 1};
    case Opcode::tanh:
    case Opcode::erf:
    case Opcode::sin:
    case Opcode::cos: return within(1);
    case Opcode::gelu:
    case Opcode::gelu_tanh: return {1, b.above};
    case Opcode::neg: return negated(b);
    case Opcode::select:
    case Opcode::min:
    case Opcode::max: return either(a, b);
    case Opcode::add: return sum_of(a, b);
    case Opcode::sub: return sum_of(a, negated(b));
    case Opcode::mul: {
      const double largest = times(a.magnitude(), b.magnitude());
      return {largest, largest, a.row_length, times(a.row_norm, b.magnitude())};
    }
    default: return {};
  }
}

Interval IntervalAnalysis::of_buffer(int id) const {
  const Buffer& buffer = graph_.buffers[id];
  if (buffer.kind == Buffer::Kind::constant && is_float(buffer.type.dtype))
    return within(largest_magnitude(buffer.value));
  return limited_to(written_[id].value_or(Interval()), buffer.type.dtype);
}

Interval IntervalAnalysis::of_anchor(const Layer& layer) const {
  const auto input = [&](int index) { return of_buffer(layer.inputs[index].buffer).magnitude(); };
  // These two only average.
  if (layer.as<op::Pool>()) return within(input(0));
  if (layer.as<op::Attention>()) return within(input(2));
  if (!is_any<op::MatMul, op::Conv>(*layer.anchor) || !layer.inputs[1].is_constant) {
    return {};
  }
  return within(bound_of_matmul(layer, of_buffer(layer.inputs[0].buffer),
                                graph_.buffers[layer.inputs[1].buffer].value) +
                (layer.has_bias() ? input(2) : 0));
}

Interval IntervalAnalysis::of_program(const Layer& layer, Interval anchor) const {
  const Steps& steps = layer.program->steps;
  std::vector<Interval> known;
  for (const Instruction& step : steps) {
    Interval& own = known.emplace_back();
    if (!is_float(step.type)) continue;
    if (const auto value = finite_constant(step)) {
      own = {std::max(-*value, 0.0), std::max(*value, 0.0)};
    } else if (step.kind == Kind::anchor) {
      own = anchor;
    } else if (step.kind == Kind::compute) {
      own = of_compute(*layer.program, step, known);
    } else if (step.kind == Kind::load) {
      // A gather's table of weights may be large, and is not worth reading.
      const Operand& input = layer.inputs[step.input];
      if (!input.is_constant || step.offset == Instruction::kNone) own = of_buffer(input.buffer);
      own.row_length = 0;  // This program's rows may be others.
    }
  }
  return known.back();
}

IntervalAnalysis::OfLayer IntervalAnalysis::follow(const Layer& layer) {
  OfLayer found;
  if (layer.anchor) found.anchor = within(of_anchor(layer).magnitude() * kRoundingMargin);
  found.result = layer.program ? of_program(layer, found.anchor) : found.anchor;
  const auto [below, above, row_length, row_norm] = found.result;
  Interval stored{below * kRoundingMargin, above * kRoundingMargin, row_length,
                  row_norm * kRoundingMargin};
  for (const Operand& output : layer.outputs) {
    std::optional<Interval>& written = written_[output.buffer];
    if (!is_float(output.dtype)) stored = {};
    written = written ? either(*written, stored) : stored;
    stored = {};
  }
  return found;
}

}  // namespace tinforge
