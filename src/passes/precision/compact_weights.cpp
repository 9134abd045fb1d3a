// Fewer bytes for the weights of matmuls, which bound the speed of decoding. Quantising rounds to
// nearest, in symmetric blocks along K, and takes only finite weights. Keeping 16-bit weights as
// they are assumes nothing.

#include "passes/precision/compact_weights.hpp"

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "ir/recipe.hpp"
#include "passes/precision/integer_matmul.hpp"

namespace tinforge {
namespace {

// The type of the model's weights, if the recipe only widens them and moves them.
std::optional<DataType> widened_from(const Recipe& recipe) {
  std::optional<DataType> half;
  for (const Recipe::Step& step : recipe.steps) {
    const auto* pointwise = std::get_if<op::Pointwise>(&step.op);
    const bool widens = pointwise != nullptr && pointwise->opcode == Opcode::cast &&
                        step.type.dtype == DataType::float32;
    if (widens || is_view(step.op) || is_any<op::Concat>(step.op)) continue;
    if (!is_any<op::Constant>(step.op) || !is_half(step.type.dtype) ||
        half.value_or(step.type.dtype) != step.type.dtype) {
      return std::nullopt;
    }
    half = step.type.dtype;
  }
  return half;
}

op::Constant without_widening(Recipe recipe, DataType half) {
  for (Recipe::Step& step : recipe.steps) {
    step.type.dtype = half;
    if (is_any<op::Pointwise>(step.op)) step.op = op::Reshape{step.type.shape};
  }
  return {evaluate(recipe), std::make_shared<Recipe>(recipe)};
}

}  // namespace

std::optional<Value> quantize_weights(Rewriter& r, const Node& node,
                                      const PrecisionPolicy& policy) {
  if (!is_any<op::MatMul>(node.op) || !has_byte_form(node) || !node.inputs[1].node().is_foldable ||
      !is_float(node.outputs[0].dtype) || policy.widening_of(node.sources) != Widening::none) {
    return std::nullopt;
  }
  const std::int64_t k_size = node.inputs[1].dim(0).value();
  const std::int64_t columns = node.inputs[1].dim(1).value();
  if (k_size % op::QuantizeWeights::kBlock != 0) return std::nullopt;
  const op::Constant rows = fold_constants(r.transpose(r.mapped(node.inputs[1]), {1, 0}));
  if (!std::isfinite(magnitude_bound(rows.value))) return std::nullopt;
  const auto quantized = [&](bool gives_scales) {
    const op::QuantizeWeights quantize{policy.weight_bits, gives_scales};
    return derive(op::Transpose{{1, 0}}, {derive(quantize, {rows})});
  };
  const double zero = 1 << (policy.weight_bits - 1);
  op::Constant codes = quantized(false);
  if (policy.weight_bits == 4)
    codes = derive(op::Pointwise{Opcode::bitcast, DataType::uint4}, {codes});

  const DataType type =
      r.capabilities().gains_from_half ? node.outputs[0].dtype : DataType::float32;
  const Value bias = node.has_bias() ? r.constant(fold_constants(r.mapped(node.inputs[2])))
                                     : r.constant(Tensor(DataType::float32, {columns}));
  const op::Constant zeros =
      derive(op::Broadcast{{1, columns}}, {{float_tensor(DataType::float32, {1, 1}, {zero})}});
  const Value result =
      r.emit(op::WeightOnlyMatMul{}, {r.cast(r.mapped(node.inputs[0]), type), r.constant(codes),
                                      bias, r.constant(quantized(true)), r.constant(zeros)});
  return r.cast(result, node.outputs[0].dtype);
}

void keep_weights_in_half(LayerGraph& graph) {
  const std::vector<int> readers = count_readers(graph);
  for (Layer& layer : graph.layers) {
    if (!layer.as<op::MatMul>() || !layer.has_weights()) continue;
    Operand& weights = layer.inputs[operand::kWeights];
    Buffer& buffer = graph.buffers[weights.buffer];
    if (weights.dtype != DataType::float32 || weights.shape.size() != 2 || !buffer.recipe ||
        readers[weights.buffer] != 1 || !is_static(weights.shape) ||
        !weights.offset.is_constant()) {
      continue;
    }
    if (const std::optional<DataType> half = widened_from(*buffer.recipe)) {
      buffer = constant_buffer(without_widening(*buffer.recipe, *half));
      weights.dtype = *half;
    }
  }
}

}  // namespace tinforge
