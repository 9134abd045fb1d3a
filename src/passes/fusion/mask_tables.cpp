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
    if (const auto row = is_new ? diagonals_of(graph_.buffers[table.buffer].value, found->layout)
                                : std::nullopt) {
      entry->second = static_cast<int>(graph_.buffers.size());
      graph_.buffers.push_back(constant_buffer({*row}));
    }
    if (entry->second < 0) return;
    if (--readers_[table.buffer] == 0) graph_.buffers[table.buffer].value = {};
    table = dense_operand(entry->second, graph_.buffers[entry->second].type);
    table.is_constant = true;
    load.affine.offset = found->layout.extents[1] - 1;
    load.affine.strides.end()[-2] = 1;
    load.affine.strides.back() = -1;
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
  return MaskTable{table.buffer,
                   {offset.value(), evaluate(extents), evaluate({last_two, strides.end()})}};
}

void shrink_mask_tables(LayerGraph& graph) {
  TableShrinker shrinker(graph);
  for (Layer& layer : graph.layers) {
    if (!layer.mask) continue;
    for (Instruction& step : layer.mask->program.steps) {
      if (step.kind == Instruction::Kind::load) shrinker.shrink(layer, step);
    }
  }
}

}  // namespace tinforge
