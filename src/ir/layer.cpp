#include "ir/layer.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/dim_terms.hpp"
#include "ir/folding.hpp"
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

void collect_program_symbols(const Program& program, SymbolSet& symbols) {
  collect_symbols(program.extents, symbols);
  for (const Instruction& step : program.steps) step.limit.collect_symbols(symbols);
  each_affine(program, [&](const Affine& affine) {
    affine.offset.collect_symbols(symbols);
    collect_symbols(affine.strides, symbols);
  });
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

void bind_device_size(const LayerGraph& graph, Sizes& sizes) {
  if (graph.device_size) sizes[graph.device_size->symbol] = graph.device_size->most.evaluate(sizes);
}

std::optional<std::pair<Dim, Dim>> linear_in(const Dim& size, std::string_view symbol) {
  std::vector<DimTerm> others = take_apart(size);
  std::erase_if(others, [&](const DimTerm& term) {
    return std::ranges::count(term.factors, symbol, &DimFactor::name) > 0;
  });
  const Dim intercept = put_together(others);
  const std::optional<Dim> slope = exact_div(size - intercept, Dim::symbol(std::string(symbol)));
  SymbolSet symbols;
  collect_symbols({intercept, slope.value_or(0)}, symbols);
  if (!slope || symbols.contains(symbol)) return std::nullopt;
  return std::pair(intercept, *slope);
}

bool can_share_memory(const LayerGraph& graph, int input, int output) {
  const int before = graph.inputs.at(input).buffer;
  const int after = graph.outputs.at(output).buffer;
  bool is_written = false;
  for (const Layer& layer : graph.layers) {
    const auto reads = std::ranges::count(layer.inputs, before, &Operand::buffer);
    const bool writes = std::ranges::count(layer.outputs, after, &Operand::buffer) > 0;
    const bool updates = reads == 1 && layer.as<op::Scatter>() && layer.inputs[0].buffer == before;
    // The result of control flow may be its operand's memory.
    if (reads > 0 && (is_written || (writes && !updates) || !layer.subgraphs.empty())) return false;
    is_written |= writes;
    // A check after a host step may fail, and the run then starts again from its inputs.
    if (is_written && layer.is_host_step()) return false;
  }
  return graph.inputs[input].type.dtype == graph.outputs[output].type.dtype;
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
  anchor.device_symbol.clear();

  Layer rest{.program = layer.program, .outputs = layer.outputs, .sources = layer.sources};
  rest.inputs.assign(layer.inputs.begin() + layer.anchor_inputs, layer.inputs.end());
  rest.device_symbol = layer.device_symbol;
  const auto place = rest.inputs.insert(rest.inputs.end() - !rest.device_symbol.empty(), between);
  Program& program = *rest.program;
  const Shape dense = dense_strides(program.extents);
  for (Instruction& step : program.steps) {
    if (step.kind == Instruction::Kind::load) step.input -= layer.anchor_inputs;
    if (step.kind != Instruction::Kind::anchor) continue;
    if (!step.is_partner()) step.affine = {0, dense};
    step.kind = Instruction::Kind::load;
    step.input = static_cast<int>(place - rest.inputs.begin());
  }
  for (int axis = 0; program.stores_per_pair && axis < program.rank(); ++axis) {
    if (dense[axis] == program.pair_distance && program.extents[axis] == 2)
      program.extents[axis] = 1;
  }
  program.column_axes = 1;
  program.pair_distance = 0;
  program.stores_per_pair = false;
  merge_axes(program, 0);
  return {std::move(anchor), std::move(rest)};
}

std::pair<Layer, Layer> split_mask(const Layer& layer) {
  const int first = layer.as<op::Attention>()->operands();
  const int count = layer.anchor_inputs - first;
  const Operand between = dense_operand(-1, layer.mask.value().type);
  Layer mask{.program = layer.mask->program, .outputs = {between}, .sources = layer.sources};
  mask.inputs.assign(layer.inputs.begin() + first, layer.inputs.begin() + layer.anchor_inputs);
  Layer rest = layer;
  rest.mask.reset();
  std::get<op::Attention>(*rest.anchor).has_mask = true;
  rest.inputs.erase(rest.inputs.begin() + first, rest.inputs.begin() + layer.anchor_inputs);
  rest.inputs.insert(rest.inputs.begin() + operand::kMask, between);
  rest.anchor_inputs = first + 1;
  const auto renumber = [](Program& program, int shift) {
    for (Instruction& step : program.steps)
      step.input += step.kind == Instruction::Kind::load ? shift : 0;
  };
  renumber(*mask.program, -first);
  if (rest.program) renumber(*rest.program, 1 - count);
  return {std::move(mask), std::move(rest)};
}

std::optional<TensorType> mask_type(const Layer& layer) {
  if (layer.mask) return layer.mask->type;
  if (!layer.as<op::Attention>()->has_mask) return std::nullopt;
  return TensorType{layer.inputs[operand::kMask].dtype, layer.inputs[operand::kMask].shape};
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
  if (!layer.device_symbol.empty()) text += fmt::format("  reads {}\n", layer.device_symbol);
  if (layer.mask) {
    text += fmt::format("  mask {} along {}\n{}", to_string(layer.mask->type),
                        layer.mask->axis_of_loop, to_string(layer.mask->program));
  }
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
  if (layer.anchor) collect_attribute_symbols(*layer.anchor, symbols);
  if (layer.program) collect_program_symbols(*layer.program, symbols);
  if (layer.mask) collect_program_symbols(layer.mask->program, symbols);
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
    const Dim keys = attention->is_packed ? mask_type(layer).value().shape[3] : right[1];
    return amount(result[0] * result[1] * result[2]) * amount(keys) * amount(right[3] + result[3]);
  }
  const Dim k_size =
      layer.is_matmul() ? right[right.size() - 2] : product({right.begin() + 1, right.end()});
  return amount(product(result)) * amount(k_size);
}

}  // namespace tinforge
