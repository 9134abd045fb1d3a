#include "ir/layer.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/printer.hpp"

namespace tinforge {
namespace {

std::string operand_text(const Operand& operand) {
  std::string text = fmt::format("{}{}{}", operand.is_constant ? "constant " : "", operand.dtype,
                                 to_string(operand.shape));
  if (!operand.is_dense()) text += fmt::format(" strides {}", to_string(operand.strides));
  if (operand.offset != 0) text += fmt::format(" from {}", operand.offset);
  return text;
}

std::vector<int> buffers_of(const std::vector<Operand>& operands) {
  std::vector<int> buffers;
  buffers.reserve(operands.size());
  for (const Operand& operand : operands) buffers.push_back(operand.buffer);
  return buffers;
}

}  // namespace

bool Operand::is_dense() const {
  const Shape dense = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Buffer constant_buffer(op::Constant constant) {
  TensorType type{constant.value.type(), to_shape(constant.value.shape())};
  return {Buffer::Kind::constant, std::move(type), std::move(constant.value),
          std::move(constant.recipe)};
}

Operand dense_operand(int buffer, const TensorType& type) {
  return {buffer, type.dtype, type.shape, dense_strides(type.shape), 0};
}

std::vector<int> count_readers(const LayerGraph& graph) {
  std::vector<int> readers(graph.buffers.size());
  for (const Layer& layer : graph.layers) {
    for (const Operand& input : layer.inputs) ++readers[input.buffer];
  }
  return readers;
}

bool is_8_bit_matmul(const Layer& layer) {
  return layer.anchor && is_any<op::MatMul, op::Conv>(*layer.anchor) &&
         is_8_bit_quantized(layer.inputs[0].dtype);
}

std::pair<Layer, Layer> split_epilogue(const Layer& layer) {
  const Operand between = dense_operand(-1, layer.anchor_type);
  Layer anchor = layer;
  anchor.program.reset();
  anchor.inputs.resize(layer.anchor_inputs);
  anchor.outputs = {between};

  Layer rest{.program = layer.program, .outputs = layer.outputs, .sources = layer.sources};
  rest.inputs.assign(layer.inputs.begin() + layer.anchor_inputs, layer.inputs.end());
  rest.inputs.push_back(between);
  Program& program = *rest.program;
  for (Instruction& step : program.steps) {
    if (step.kind == Instruction::Kind::load) step.input -= layer.anchor_inputs;
    if (step.kind != Instruction::Kind::anchor) continue;
    step.kind = Instruction::Kind::load;
    step.input = static_cast<int>(rest.inputs.size()) - 1;
    step.affine = {0, dense_strides(program.extents)};
  }
  merge_axes(program, 0);
  return {std::move(anchor), std::move(rest)};
}

std::string summary_of(const Layer& layer) {
  constexpr std::size_t kMostShown = 6;
  std::vector<std::string> words;
  if (const auto* external = layer.as<op::External>()) return external->op;
  if (layer.anchor)
    words.emplace_back(layer.is_matmul() ? op::MatMul::kName : name_of(*layer.anchor));
  for (const Instruction& step : layer.program.value_or(Program{}).steps) {
    std::string word;
    if (step.kind == Instruction::Kind::compute && !checks_range(step.opcode))
      word = format_as(step.opcode);
    if (step.kind == Instruction::Kind::reduce) word = fmt::format("reduce_{}", step.reduction);
    if (step.offset != Instruction::kNone) word = "gather";
    if (!word.empty() && std::ranges::find(words, word) == words.end()) words.push_back(word);
  }
  if (words.size() > kMostShown) {
    words.resize(kMostShown);
    words.back() = "...";
  }
  return words.empty() ? "copy" : fmt::format("{}", fmt::join(words, "+"));
}

std::string to_string(const Layer& layer) {
  std::string text = "program\n";
  if (layer.anchor) {
    text = fmt::format("{} of {} : {}{}\n", to_string(*layer.anchor), layer.anchor_inputs,
                       to_string(layer.anchor_type), layer.may_overflow ? ", may overflow" : "");
    if (layer.is_in_place) text += "  in place\n";
  }
  for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
    text += fmt::format("  in{} {}\n", i, operand_text(layer.inputs[i]));
  }
  for (const Operand& output : layer.outputs)
    text += fmt::format("  out {}\n", operand_text(output));
  return layer.program ? text + to_string(*layer.program) : text;
}

std::string to_string(const LayerGraph& graph) {
  std::string text;
  for (const Layer& layer : graph.layers) {
    text += fmt::format("{} <- {}: {}", buffers_of(layer.outputs), buffers_of(layer.inputs),
                        to_string(layer));
  }
  return text;
}

void collect_symbols(const Layer& layer, SymbolSet& symbols) {
  for (const auto* operands : {&layer.inputs, &layer.outputs}) {
    for (const Operand& operand : *operands) {
      collect_symbols(operand.shape, symbols);
      collect_symbols(operand.strides, symbols);
      operand.offset.collect_symbols(symbols);
    }
  }
  collect_symbols(layer.anchor_type.shape, symbols);
  if (const auto* conv = layer.as<op::Conv>()) collect_symbols(conv->window.pads_before, symbols);
  if (const auto* pool = layer.as<op::Pool>()) collect_symbols(pool->window.pads_before, symbols);
  if (const auto* slice = layer.as<op::Slice>()) collect_symbols(slice->starts, symbols);
  if (const auto* pad = layer.as<op::Pad>()) collect_symbols(pad->before, symbols);
  if (const auto* sizes = layer.as<op::SizeValues>()) collect_symbols(sizes->values, symbols);
  if (!layer.program) return;
  collect_symbols(layer.program->extents, symbols);
  for (const Instruction& step : layer.program->steps) step.limit.collect_symbols(symbols);
  each_affine(*layer.program, [&](const Affine& affine) {
    affine.offset.collect_symbols(symbols);
    collect_symbols(affine.strides, symbols);
  });
}

bool has_work(const Layer& layer, const Sizes& sizes) {
  const auto is_empty = [&](const Operand& output) {
    return element_count(evaluate(output.shape, sizes)) == 0;
  };
  if (std::ranges::all_of(layer.outputs, is_empty)) return false;
  if (!layer.program) return true;
  Ints extents = evaluate(layer.program->extents, sizes);
  if (layer.program->stores_per_row) extents.resize(extents.size() - layer.program->row_axes);
  return element_count(extents) > 0;
}

std::int64_t byte_count(const TensorType& type, const Sizes& sizes) {
  return element_count(evaluate(type.shape, sizes)) * width_of(type.dtype);
}

std::int64_t byte_offset(const Operand& operand, const Sizes& sizes) {
  return operand.offset.evaluate(sizes) * width_of(operand.dtype);
}

double multiply_adds(const Layer& layer, const Sizes& sizes) {
  const auto amount = [&](const Dim& size) { return static_cast<double>(size.evaluate(sizes)); };
  if (layer.as<op::Recurrence>() != nullptr)
    return amount(product(layer.inputs[0].shape)) * amount(layer.anchor_type.shape[1]);
  if (!layer.is_matmul_or_conv() && !layer.as<op::Attention>()) return 0;
  const Shape& right = layer.inputs[1].shape;
  const Shape& result = layer.anchor_type.shape;
  if (const auto* attention = layer.as<op::Attention>()) {
    const Dim& keys = attention->is_packed ? layer.inputs[operand::kMask].shape[3] : right[1];
    return amount(result[0] * result[1] * result[2]) * amount(keys) * amount(right[3] + result[3]);
  }
  const Dim k_size =
      layer.is_matmul() ? right[right.size() - 2] : product({right.begin() + 1, right.end()});
  return amount(product(result)) * amount(k_size);
}

}  // namespace tinforge
