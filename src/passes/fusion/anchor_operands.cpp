#include "passes/fusion/anchor_operands.hpp"

#include <algorithm>

#include "passes/canonical.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

// Whether a function lies among the pointwise steps just behind the value.
bool is_costly(Value value) {
  constexpr std::size_t kMostNodes = 48;
  std::vector<const Node*> nodes{&value.node()};
  for (std::size_t next = 0; next < std::min(nodes.size(), kMostNodes); ++next) {
    const auto* pointwise = std::get_if<op::Pointwise>(&nodes[next]->op);
    if (pointwise == nullptr) continue;
    if (is_expensive(pointwise->opcode)) return true;
    for (const Value& input : nodes[next]->inputs) nodes.push_back(&input.node());
  }
  return false;
}

// Whether a stride can be 0 in a tensor that is not empty, as that of a broadcast can.
bool may_repeat(const Dim& stride) {
  SymbolSet symbols;
  stride.collect_symbols(symbols);
  Sizes ones;
  for (const std::string& name : symbols) ones[name] = 1;
  return stride.evaluate(ones) == 0;
}

}  // namespace

bool is_fusible(const Op& operation) {
  return is_view(operation) || is_any<op::Pointwise, op::Reduce, op::Concat, op::Pad, op::Gather,
                                      op::Iota, op::SizeValues>(operation);
}

bool takes_strides(const Node& anchor, std::size_t input, const Shape& strides,
                   const Capabilities& capabilities) {
  const Value x = anchor.inputs[input];
  const auto is_unit = [&](int axis) { return x.dim(axis) == 1 || strides[x.rank() + axis] == 1; };
  const auto is_repeated = [&](int axis) {
    return x.dim(axis) != 1 && may_repeat(strides[x.rank() + axis]);
  };
  if (is_matmul(anchor.op)) {
    // The kernels for 8 bits read whole rows of their left operand.
    const bool may_transpose = input == 1 || !is_8_bit_quantized(x.dtype());
    return input < 2 && (is_unit(-1) || (may_transpose && is_unit(-2))) && !is_repeated(-1) &&
           !is_repeated(-2);
  }
  if (is_any<op::Scatter>(anchor.op))
    return input == 2 && is_unit(-1) && (x.dim(0) == 1 || strides[0] == x.dim(1));
  if (is_any<op::Recurrence>(anchor.op))
    return capabilities.recurs_in_half && input == 0 && is_unit(-1);
  const auto* attention = std::get_if<op::Attention>(&anchor.op);
  return attention != nullptr &&
         (input < 3 ? is_unit(-1) : input == operand::kMask && attention->has_mask);
}

bool may_walk_backwards(Value x, const View& view) {
  const auto is_negative = [](const Dim& number) { return number.lower_bound() < 0; };
  // A size such as n - 1 only looks as if it could be negative.
  bool reverses = false;
  for (; x != view.base; x = x.input(0)) {
    const auto* slice = x.as<op::Slice>();
    reverses |= slice != nullptr && std::ranges::any_of(slice->steps, is_negative);
  }
  return reverses && std::ranges::any_of(view.strides().value(), is_negative);
}

bool wants_whole_rows(const Node& anchor, Value base, const PassOptions& options) {
  const Value x = anchor.inputs[0];
  return options.capabilities.gains_from_half && is_any<op::MatMul>(anchor.op) && x.rank() == 2 &&
         anchor.inputs[1].node().is_foldable &&
         options.precision.has_16_bits(x.dtype(), anchor.sources) &&
         (is_fusible(base.node().op) || base.dtype() == DataType::float32);
}

bool is_small_lookup(const Node& node, const PassOptions& options) {
  constexpr std::int64_t kMostElements = 1 << 22;
  return is_any<op::Gather>(node.op) && node.inputs[0].node().is_foldable &&
         node.inputs[0].rank() == 2 && node.inputs[1].rank() == 2 && !node.is_foldable &&
         is_costly(node.inputs[1]) &&
         options.typical_of(product(node.outputs[0].shape)).value_or(kMostElements + 1) <=
             kMostElements;
}

void settle_unit_axes(Operand& matrix) {
  const std::size_t columns = matrix.shape.size() - 1;
  for (const auto& [axis, other] :
       {std::pair(columns, columns - 1), std::pair(columns - 1, columns)}) {
    if (matrix.shape[axis] != 1) continue;
    const bool leads = axis < other && matrix.strides[other] == 1;
    matrix.strides[axis] = leads ? matrix.shape[other] : 1;
  }
}

}  // namespace tinforge
