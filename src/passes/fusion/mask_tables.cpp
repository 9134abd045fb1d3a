// Toeplitz tables of attention masks, such as buckets of relative positions, keep only their first
// row and column, which then stay in the first-level cache. It reads the constants, and assumes
// nothing of other values.

#include <algorithm>
#include <map>

#include "base/convert.hpp"
#include "passes/fusion/fusion.hpp"

namespace tinforge {
namespace {

// Indexed by query - key + keys - 1. `strides` are those of a query and a key.
std::optional<Tensor> diagonals_of(const Tensor& table, const Ints& extents, const Ints& strides) {
  const auto elements = table.values<std::int64_t>();
  Ints diagonals(extents[0] + extents[1] - 1);
  for (std::int64_t query = 0; query < extents[0]; ++query) {
    for (std::int64_t key = 0; key < extents[1]; ++key) {
      const std::int64_t element = elements[query * strides[0] + key * strides[1]];
      std::int64_t& known = diagonals[query - key + extents[1] - 1];
      if (query > 0 && key > 0 && known != element) return std::nullopt;
      known = element;
    }
  }
  return integer_tensor(DataType::int64, {std::ssize(diagonals)}, diagonals);
}

class TableShrinker {
 public:
  explicit TableShrinker(LayerGraph& graph) : graph_(graph), readers_(count_readers(graph)) {}

  void shrink(Layer& layer, Instruction& load) {
    const Program& program = layer.mask->program;
    Operand& table = layer.inputs[load.input];
    const auto reads_it = [&](const Instruction& step) { return step.input == load.input; };
    Shape& strides = load.affine.strides;
    const Shape extents(program.extents.end() - 2, program.extents.end());
    const auto last_two = strides.end() - 2;
    if (!table.is_constant || table.dtype != DataType::int64 || !load.dependencies().empty() ||
        load.affine.offset != 0 || !is_static(strides) || !is_static(extents) ||
        product(extents) == 0 || std::ranges::count_if(program.steps, reads_it) != 1 ||
        std::count(last_two, strides.end(), 0) > 0 ||
        std::count(strides.begin(), last_two, 0) != last_two - strides.begin()) {
      return;
    }
    const Ints steps = evaluate({last_two, strides.end()});
    const auto [entry, is_new] = rows_.try_emplace({table.buffer, steps, evaluate(extents)}, -1);
    if (is_new) {
      if (const auto row =
              diagonals_of(graph_.buffers[table.buffer].value, evaluate(extents), steps)) {
        entry->second = static_cast<int>(graph_.buffers.size());
        graph_.buffers.push_back(constant_buffer({*row}));
      }
    }
    if (entry->second < 0) return;
    if (--readers_[table.buffer] == 0) graph_.buffers[table.buffer].value = {};
    table = dense_operand(entry->second, graph_.buffers[entry->second].type);
    table.is_constant = true;
    load.affine.offset = extents[1] - 1;
    last_two[0] = 1;
    last_two[1] = -1;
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
  std::map<std::tuple<int, Ints, Ints>, int> rows_;
};

}  // namespace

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
