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

constexpr std::int64_t kWeightBlock = 32;
// A block with a smaller scale becomes zeros, as dividing by that would be inexact.
constexpr double kSmallestWeightScale = 1e-30;

// [n, blocks, length] as [blocks * length, n].
Value along_k(Builder& b, Value blocks) {
  return b.transpose(b.reshape(blocks, {blocks.dim(0), blocks.dim(1) * blocks.dim(2)}), {1, 0});
}

// The weight of the largest magnitude takes the lowest code, which has no opposite, so that no code
// is wasted. The scale has bfloat16's few bits, so that a kernel of either 16-bit type holds it.
Value block_scales(Builder& b, Value blocks, double zero) {
  const Value high = b.reduce(ReduceKind::max, blocks, {2});
  const Value low = b.reduce(ReduceKind::min, blocks, {2});
  const Value peak = b.select(b.binary(Opcode::less, b.unary(Opcode::neg, low), high), high, low);
  return b.cast(b.cast(b.div(peak, -zero), DataType::bfloat16), DataType::float32);
}

// The cast truncates, so the half rounds.
Value block_codes(Builder& b, Value blocks, Value scales, double zero) {
  const Value is_tiny = b.binary(Opcode::less, b.unary(Opcode::abs, scales), kSmallestWeightScale);
  const Value divisors = b.select(is_tiny, b.scalar(DataType::float32, 1), scales);
  const Value codes = b.add(b.div(blocks, divisors), zero + 0.5);
  return b.cast(b.binary(Opcode::min, codes, 2 * zero - 1), DataType::uint8);
}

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
  if (k_size % kWeightBlock != 0) return std::nullopt;
  // A builder of its own rewrites none of this, and keeps it out of the graph.
  Builder b;
  const Value rows = b.constant(fold_constants(r.transpose(r.mapped(node.inputs[1]), {1, 0})));
  if (!std::isfinite(magnitude_bound(rows.as<op::Constant>()->value))) return std::nullopt;
  const Value blocks =
      b.cast(b.reshape(rows, {columns, k_size / kWeightBlock, kWeightBlock}), DataType::float32);
  const double zero = 1 << (policy.weight_bits - 1);
  const Value scales = b.constant(fold_constants(block_scales(b, blocks, zero)));
  op::Constant codes = fold_constants(along_k(b, block_codes(b, blocks, scales, zero)));
  if (policy.weight_bits == 4)
    codes = derive(op::Pointwise{Opcode::bitcast, DataType::uint4}, {codes});

  const DataType type =
      r.capabilities().gains_from_half ? node.outputs[0].dtype : DataType::float32;
  const Value bias = node.has_bias() ? r.constant(fold_constants(r.mapped(node.inputs[2])))
                                     : r.constant(Tensor(DataType::float32, {columns}));
  const op::Constant zeros =
      derive(op::Broadcast{{1, columns}}, {{float_tensor(DataType::float32, {1, 1}, {zero})}});
  const Value result = r.emit(op::WeightOnlyMatMul{},
                              {r.cast(r.mapped(node.inputs[0]), type), r.constant(codes), bias,
                               r.constant(fold_constants(along_k(b, scales))), r.constant(zeros)});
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
