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
    default: return mixed(first, last);
  }
}

Range range_of_program(const Layer& layer, const std::vector<Range>& buffers, Range anchor,
                       double largest) {
  std::vector<Range> ranges;
  for (const Instruction& step : layer.program->steps) {
    switch (step.kind) {
      case Kind::constant: ranges.push_back(range_of_constant(step.value, largest)); break;
      case Kind::anchor: ranges.push_back(anchor); break;
      case Kind::load: ranges.push_back(buffers[layer.inputs[step.input].buffer]); break;
      case Kind::compute:
        ranges.push_back(range_of_compute(step, ranges));
        // An 8-bit matmul's accumulators are large only until they are scaled.
        if (is_8_bit_matmul(layer) && step.opcode == Opcode::mul && is_float(step.type) &&
            ranges.back() == Range::whole) {
          ranges.back() = Range::ordinary;
        }
        break;
      case Kind::reduce:
        ranges.push_back(std::max(ranges[step.operands[0]], Range::unbounded));
        break;
      default: ranges.push_back(range_of_type(step.type));
    }
  }
  return ranges.back();
}

}  // namespace

std::vector<Range> estimate_ranges(const LayerGraph& graph, double largest) {
  std::vector<Range> ranges;
  for (const Buffer& buffer : graph.buffers) {
    ranges.push_back(buffer.kind == Buffer::Kind::constant
                         ? range_of_constant(buffer.value, largest)
                     : buffer.kind == Buffer::Kind::input ? range_of_type(buffer.type.dtype)
                                                          : Range::constant);
  }
  for (const Layer& layer : graph.layers) {
    Range range = is_8_bit_matmul(layer) ? Range::whole : Range::ordinary;
    if (layer.as<op::Cumulative>() || layer.as<op::Scatter>() || layer.as<op::Pool>()) {
      range = std::max(range, ranges[layer.inputs[0].buffer]);
    }
    // A mask is still a mask after a collective.
    if (layer.as<op::External>()) {
      for (const Operand& input : layer.inputs) {
        if (is_float(input.dtype)) range = std::max(range, ranges[input.buffer]);
      }
    }
    // A huge bias reaches the result as it is.
    if (layer.has_bias()) {
      range = std::max(range, ranges[layer.inputs[operand::kBias].buffer]);
    }
    if (layer.program) range = range_of_program(layer, ranges, range, largest);
    for (const Operand& output : layer.outputs) {
      const Range own = is_float(output.dtype) ? range : range_of_type(output.dtype);
      ranges[output.buffer] = std::max(ranges[output.buffer], own);
    }
  }
  return ranges;
}

}  // namespace tinforge
