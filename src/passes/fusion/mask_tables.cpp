// Toeplitz tables of attention masks, such as buckets of relative positions, keep only their first
// row and column, which then stay in the first-level cache. It reads the constants, and assumes
// nothing of other values.

#include "passes/fusion/mask_tables.hpp"

#include <algorithm>
#include <map>

#include "passes/fusion/fusion.hpp"

namespace tinforge {
namespace {

class TableShrinker {
 public:
  explicit TableShrinker(LayerGraph& graph) : graph_(graph), readers_(count_readers(graph)) {}

  void shrink(Layer& layer, Instruction& load) {
    const std::optional<MaskTable> found = table_of(layer, load);
    Operand& table = layer.inputs[load.input];
    if (!found || table.dtype != DataType::int64 ||
        std::ranges::count(layer.mask->program.steps, load.input, &Instruction::input) != 1) {
      return;
    }
    const auto [entry, is_new] = rows_.try_emplace(*found, -1);
    if (const auto row = is_new ? diagonals_of(graph_, *found) : std::nullopt) {
      entry->second = static_cast<int>(graph_.buffers.size());
      graph_.buffers.push_back(constant_buffer({*row}));
    }
    if (entry->second < 0) return;
    if (--readers_[table.buffer] == 0) graph_.buffers[table.buffer].value = {};
    table = dense_operand(entry->second, graph_.buffers[entry->second].type);
    table.is_constant = true;
    load.affine.offset = found->extents[1] - 1;
    load.affine.strides.end()[-2] = 1;
    load.affine.strides.back() = -1;
  }

  // A lookup in a constant [entries, heads] by such a row becomes a row for each head.
  void look_up(Layer& layer, Instruction& gather) {
    constexpr std::int64_t kMostElements = 1 << 18;
    const Program& program = layer.mask->program;
    const Instruction& offset = program.steps[gather.offset];
    if (offset.kind != Instruction::Kind::compute || offset.opcode != Opcode::mul) return;
    const Instruction& entry = program.steps[offset.operands[0]];
    const Instruction& pitch = program.steps[offset.operands[1]];
    const Shape& strides = gather.affine.strides;
    const auto head = std::ranges::find(strides, 1) - strides.begin();
    const auto is_table = [&](const Instruction& step, DataType type) {
      return step.kind == Instruction::Kind::load && step.guard == Instruction::kNone &&
             layer.inputs[step.input].is_constant && layer.inputs[step.input].dtype == type;
    };
    if (!is_table(entry, DataType::int64) || !entry.dependencies().empty() ||
        layer.inputs[entry.input].shape.size() != 1 || !is_table(gather, DataType::float32) ||
        gather.affine.offset != 0 || pitch.kind != Instruction::Kind::index ||
        std::ranges::count(strides, 0) + 1 != program.rank() || head == program.rank() ||
        pitch.affine != Affine{program.extents[head], Shape(program.rank(), 0)} ||
        !pitch.affine.offset.is_constant())
      return;
    const Buffer& entries = graph_.buffers[layer.inputs[entry.input].buffer];
    const Buffer& table = graph_.buffers[layer.inputs[gather.input].buffer];
    const std::int64_t heads = pitch.affine.offset.value();
    const std::int64_t length = entries.value.size();
    const auto is_inside = [&](std::int64_t row) {
      return row >= 0 && (row + 1) * heads <= table.value.size();
    };
    if (heads * length > kMostElements ||
        !std::ranges::all_of(entries.value.values<std::int64_t>(), is_inside))
      return;
    Tensor rows(DataType::float32, {heads, length});
    for (std::int64_t i = 0; i < rows.size(); ++i)
      rows.values<float>()[i] =
          table.value.values<float>()[entries.value.values<std::int64_t>()[i % length] * heads +
                                      i / length];
    if (std::ranges::count(program.steps, gather.input, &Instruction::input) != 1) return;
    gather.affine = entry.affine;
    gather.affine.strides[head] = gather.affine.strides[head] + length;
    gather.offset = Instruction::kNone;
    graph_.buffers.push_back(constant_buffer({rows}));
    Operand& operand = layer.inputs[gather.input];
    operand =
        dense_operand(static_cast<int>(graph_.buffers.size()) - 1, graph_.buffers.back().type);
    operand.is_constant = true;
  }

 private:
  LayerGraph& graph_;
  std::vector<int> readers_;
  std::map<MaskTable, int> rows_;
};

}  // namespace

std::optional<MaskTable> table_of(const Layer& layer, const Instruction& step) {
  const Program& program = layer.mask->program;
  if (step.kind != Instruction::Kind::load || program.rank() < 2) return std::nullopt;
  const Operand& table = layer.inputs[step.input];
  const Shape& strides = step.affine.strides;
  const Shape extents(program.extents.end() - 2, program.extents.end());
  const auto last_two = strides.end() - 2;
  const Dim offset = table.offset + step.affine.offset;
  if (!table.is_constant || !step.dependencies().empty() || !offset.is_constant() ||
      !is_static(strides) || !is_static(extents) || product(extents) == 0 ||
      std::count(last_two, strides.end(), 0) > 0 ||
      std::count(strides.begin(), last_two, 0) != last_two - strides.begin()) {
    return std::nullopt;
  }
  return MaskTable{table.buffer, offset.value(), evaluate(extents),
                   evaluate({last_two, strides.end()})};
}

std::optional<Tensor> diagonals_of(const LayerGraph& graph, const MaskTable& table) {
  const Tensor& elements = graph.buffers[table.buffer].value;
  const auto bytes = static_cast<std::int64_t>(size_of(elements.type()));
  const std::int64_t keys = table.extents[1];
  Tensor diagonals(elements.type(), {table.extents[0] + keys - 1});
  for (std::int64_t query = 0; query < table.extents[0]; ++query) {
    for (std::int64_t key = 0; key < keys; ++key) {
      const std::int64_t at = table.offset + query * table.strides[0] + key * table.strides[1];
      const auto* element = static_cast<const std::byte*>(elements.data()) + at * bytes;
      auto* known = static_cast<std::byte*>(diagonals.data()) + (query - key + keys - 1) * bytes;
      if (query == 0 || key == 0) std::copy_n(element, bytes, known);
      if (!std::equal(element, element + bytes, known)) return std::nullopt;
    }
  }
  return diagonals;
}

void shrink_mask_tables(LayerGraph& graph) {
  TableShrinker shrinker(graph);
  for (Layer& layer : graph.layers) {
    if (!layer.mask) continue;
    for (Instruction& step : layer.mask->program.steps) {
      if (step.kind == Instruction::Kind::load) shrinker.shrink(layer, step);
      if (step.offset != Instruction::kNone) shrinker.look_up(layer, step);
    }
  }
}

}  // namespace tinforge
