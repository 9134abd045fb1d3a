// A forward data-flow analysis that classes each buffer by how risky 16 bits are for it. It is a
// heuristic that takes float inputs to be ordinary; the proofs are in intervals.cpp.

#include "passes/precision/value_ranges.hpp"

#include <algorithm>

#include "base/convert.hpp"
#include "base/mapped_file.hpp"

namespace tinforge {
namespace {

using Kind = Instruction::Kind;

Range range_of_type(DataType type) {
  return is_integer(type) && size_of(type) > 1 ? Range::whole : Range::ordinary;
}

Range range_of_constant(const Tensor& value, double largest) {
  if (!is_float(value.type())) return Range::constant;
  const double magnitude = largest_magnitude(value);
  release_mapped_pages(value.data(), value.bytes());
  return magnitude > largest ? Range::huge : Range::constant;
}

Range mixed(Range a, Range b) {
  if (a < b) std::swap(a, b);
  return a == Range::whole && b != Range::whole && b != Range::constant ? b : a;
}

Range range_of_compute(const Instruction& step, const std::vector<Range>& ranges) {
  if (!is_float(step.type)) return range_of_type(step.type);
  const Range first = ranges[step.operands[0]];
  const Range last = ranges[step.operands.back()];
  switch (step.opcode) {
    case Opcode::sin:
    case Opcode::cos:
    case Opcode::tanh:
    case Opcode::erf:
    case Opcode::sigmoid:
    case Opcode::log:
    case Opcode::log1p: return Range::ordinary;
    case Opcode::exp:
    case Opcode::rsqrt:
    case Opcode::sinh:
    case Opcode::cosh:
    case Opcode::tan:
    case Opcode::pow: return Range::unbounded;
    case Opcode::select: return mixed(ranges[step.operands[1]], last);
    case Opcode::div: return last == Range::constant ? first : std::max(first, Range::unbounded);
    case Opcode::mul:
      return step.operands[0] == step.operands[1] ? std::max(first, Range::unbounded)
                                                  : mixed(first, last);
    case Opcode::add:
      return first == Range::normalized && last == first ? Range::ordinary : mixed(first, last);
    default: return mixed(first, last);
  }
}

// The part that a value has in a norm.
enum class Spread : std::uint8_t { none, squares, deviation, inverse };

struct Estimate {
  Range range = Range::constant;
  Spread spread = Spread::none;
  /// Names the data that the value is, perhaps centred, or whose spread it is.
  const void* origin = nullptr;
};

// With the origin that goes with it.
Estimate spread_of(const Instruction& step, const std::vector<Estimate>& known) {
  const Estimate& first = known[step.operands[0]];
  const Estimate& last = known[step.operands.back()];
  const auto of = [](Spread spread, const Estimate& from) {
    return Estimate{{}, spread, from.origin};
  };
  const Estimate unrelated{.origin = &step};
  if (step.kind == Kind::reduce) return first.spread == Spread::squares ? first : unrelated;
  switch (step.opcode) {
    case Opcode::sqrt:
      return first.spread == Spread::squares ? of(Spread::deviation, first) : unrelated;
    case Opcode::rsqrt:
      return first.spread == Spread::squares ? of(Spread::inverse, first) : unrelated;
    case Opcode::cast: return first;
    case Opcode::sub: return of(Spread::none, first);
    case Opcode::select: return of(Spread::none, known[step.operands[1]]);
    case Opcode::div:
      if (last.spread == Spread::deviation && first.range == Range::constant)
        return of(Spread::inverse, last);
      return first.spread == Spread::squares ? first : unrelated;
    case Opcode::mul:
      if (step.operands[0] == step.operands[1]) return of(Spread::squares, first);
      [[fallthrough]];
    case Opcode::add:
    case Opcode::max: {
      const Estimate& spread = last.spread > first.spread ? last : first;
      return spread.spread == Spread::squares || spread.spread == Spread::deviation ? spread
                                                                                    : unrelated;
    }
    default: return unrelated;
  }
}

bool normalizes(const Instruction& step, const std::vector<Estimate>& known) {
  const Estimate& first = known[step.operands[0]];
  const Estimate& last = known[step.operands.back()];
  if (first.origin != last.origin || std::min(first.spread, last.spread) != Spread::none)
    return false;
  return step.opcode == Opcode::mul
             ? std::max(first.spread, last.spread) == Spread::inverse
             : step.opcode == Opcode::div && last.spread == Spread::deviation;
}

Estimate estimate_program(const Layer& layer, const std::vector<Estimate>& buffers, Range anchor,
                          double largest) {
  std::vector<Range> ranges;
  std::vector<Estimate> known;
  for (const Instruction& step : layer.program->steps) {
    Estimate own = step.operands.empty() ? Estimate{.origin = &step} : spread_of(step, known);
    own.range = range_of_type(step.type);
    if (step.kind == Kind::constant) own.range = range_of_constant(step.value, largest);
    if (step.kind == Kind::anchor) own.range = anchor;
    if (step.kind == Kind::load) {
      const Estimate& stored = buffers[layer.inputs[step.input].buffer];
      own = {stored.range, stored.spread, stored.spread == Spread::none ? &stored : stored.origin};
    }
    if (step.kind == Kind::reduce) own.range = std::max(ranges[step.operands[0]], Range::unbounded);
    if (step.kind == Kind::compute) {
      own.range = range_of_compute(step, ranges);
      // An 8-bit matmul's accumulators are large only until they are scaled.
      if (is_8_bit_matmul(layer) && step.opcode == Opcode::mul && is_float(step.type) &&
          own.range == Range::whole)
        own.range = Range::ordinary;
      if (own.range == Range::unbounded && normalizes(step, known))
        own = {Range::normalized, Spread::none, &step};
    }
    ranges.push_back(own.range);
    known.push_back(own);
  }
  return known.back();
}

}  // namespace

std::vector<Range> estimate_ranges(const LayerGraph& graph, double largest) {
  std::vector<Estimate> buffers;
  for (const Buffer& buffer : graph.buffers) {
    buffers.push_back({buffer.kind == Buffer::Kind::constant
                           ? range_of_constant(buffer.value, largest)
                       : buffer.kind == Buffer::Kind::input ? range_of_type(buffer.type.dtype)
                                                            : Range::constant});
  }
  for (const Layer& layer : graph.layers) {
    Range range = is_8_bit_matmul(layer) ? Range::whole : Range::ordinary;
    const auto include = [&](const Operand& input) {
      range = std::max(range, buffers[input.buffer].range);
    };
    if (layer.as<op::Cumulative>() || layer.as<op::Scatter>() || layer.as<op::Pool>())
      include(layer.inputs[0]);
    // A mask is still a mask after a collective.
    for (const Operand& input : layer.inputs) {
      if (layer.as<op::External>() && is_float(input.dtype)) include(input);
    }
    // A huge bias reaches the result as it is.
    if (layer.has_bias()) include(layer.inputs[operand::kBias]);
    const Estimate result =
        layer.program ? estimate_program(layer, buffers, range, largest) : Estimate{range};
    for (const Operand& output : layer.outputs) {
      const Range own = is_float(output.dtype) ? result.range : range_of_type(output.dtype);
      buffers[output.buffer] = {std::max(buffers[output.buffer].range, own), result.spread,
                                result.origin};
    }
  }
  std::vector<Range> ranges(buffers.size());
  std::ranges::transform(buffers, ranges.begin(), &Estimate::range);
  return ranges;
}

}  // namespace tinforge
