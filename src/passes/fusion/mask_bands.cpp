// A causal mask or a sliding window that an export of fixed sizes holds as a constant becomes a
// comparison of positions again. It reads the constants, and assumes nothing of other values.

#include <algorithm>
#include <cstring>
#include <map>

#include "passes/fusion/fusion.hpp"
#include "passes/fusion/mask_tables.hpp"
#include "passes/fusion/step_list.hpp"

namespace tinforge {
namespace {

using Kind = Instruction::Kind;

// Neighbouring diagonals hold one value, and all the others a second.
struct Band {
  std::int64_t first;
  std::int64_t count;
  Tensor inside;
  Tensor outside;
};

std::optional<Band> band_of(const Tensor& diagonals) {
  const std::size_t bytes = size_of(diagonals.type());
  const auto at = [&](std::int64_t i) {
    return static_cast<const std::byte*>(diagonals.data()) + i * bytes;
  };
  const auto element = [&](std::int64_t i) {
    Tensor one(diagonals.type(), {});
    std::memcpy(one.data(), at(i), bytes);
    return one;
  };
  Ints changes;
  for (std::int64_t i = 1; i < diagonals.size(); ++i) {
    if (std::memcmp(at(i - 1), at(i), bytes) != 0) changes.push_back(i);
  }
  const bool returns = changes.size() == 2 && std::memcmp(at(0), at(changes[1]), bytes) == 0;
  if (changes.size() != 1 && !returns) return std::nullopt;
  const std::int64_t end = returns ? changes[1] : diagonals.size();
  return Band{changes[0], end - changes[0], element(changes[0]), element(0)};
}

// The same layer, with its mask operand as a program of one load.
Layer with_mask_program(Layer layer) {
  const Operand mask = layer.inputs[operand::kMask];
  std::get<op::Attention>(*layer.anchor).has_mask = false;
  std::ranges::rotate(std::span(layer.inputs).subspan(operand::kMask),
                      std::span(layer.inputs).subspan(operand::kMask).begin() + 1);
  const Shape extents{mask.shape[2], mask.shape[3]};
  const Instruction load{.kind = Kind::load,
                         .type = compute_type(mask.dtype),
                         .affine = {0, {mask.strides[2], mask.strides[3]}},
                         .input = layer.anchor_inputs - 1};
  layer.mask = {{.extents = extents, .steps = {load}, .store = {0, dense_strides(extents)}},
                {mask.dtype, mask.shape},
                {2, 3}};
  return layer;
}

class BandFinder {
 public:
  explicit BandFinder(const LayerGraph& graph) : graph_(graph) {}

  // Returns whether it found any.
  bool replace_tables(Layer& layer) {
    Program& program = layer.mask->program;
    StepList steps;
    std::vector<int> places;
    bool has_any = false;
    for (Instruction step : program.steps) {
      const auto table = table_of(layer, step);
      if (const auto band = table ? band_in(*table) : std::nullopt) {
        places.push_back(add_band(steps, *band, program));
        has_any = true;
        continue;
      }
      for (int& operand : step.operands) operand = places[operand];
      for (int* other : {&step.offset, &step.guard}) {
        if (*other != Instruction::kNone) *other = places[*other];
      }
      places.push_back(steps.add(std::move(step)));
    }
    if (has_any) program.steps = steps.needed_for(places.back());
    return has_any;
  }

 private:
  std::optional<Band> band_in(const MaskTable& table) {
    const auto [entry, is_new] = bands_.try_emplace(table);
    if (const auto diagonals =
            is_new ? diagonals_of(graph_.buffers[table.buffer].value, table.layout) : std::nullopt)
      entry->second = band_of(*diagonals);
    return entry->second;
  }

  static int add_band(StepList& steps, const Band& band, const Program& program) {
    Affine diagonal{program.extents.back() - 1 - band.first, Shape(program.rank(), 0)};
    diagonal.strides.end()[-2] = 1;
    diagonal.strides.back() = -1;
    const int is_inside = steps.add({.kind = Kind::in_range,
                                     .type = DataType::boolean,
                                     .affine = diagonal,
                                     .limit = band.count});
    const int inside = steps.constant(band.inside);
    if (const auto truth =
            steps[inside].type == DataType::boolean ? steps.truth_of(inside) : std::nullopt)
      return *truth ? is_inside : steps.compute(Opcode::bit_not, DataType::boolean, {is_inside});
    const int outside = steps.constant(band.outside);
    return steps.compute(Opcode::select, steps[inside].type, {is_inside, inside, outside});
  }

  const LayerGraph& graph_;
  std::map<MaskTable, std::optional<Band>> bands_;
};

void drop_unread_inputs(Layer& layer) {
  std::vector<Instruction>& steps = layer.mask->program.steps;
  for (int input = layer.anchor_inputs - 1; input >= layer.as<op::Attention>()->operands();
       --input) {
    if (std::ranges::count(steps, input, &Instruction::input) > 0) continue;
    layer.inputs.erase(layer.inputs.begin() + input);
    --layer.anchor_inputs;
    for (Instruction& step : steps) step.input -= step.input > input ? 1 : 0;
  }
}

}  // namespace

void recover_mask_bands(LayerGraph& graph) {
  BandFinder finder(graph);
  const std::vector<int> earlier_readers = count_readers(graph);
  for (Layer& layer : graph.layers) {
    const auto* attention = layer.as<op::Attention>();
    if (attention == nullptr) continue;
    const Operand* stored = attention->has_mask ? &layer.inputs[operand::kMask] : nullptr;
    const bool is_matrix = stored != nullptr && stored->shape[0] * stored->shape[1] == 1 &&
                           stored->shape[2] != 1 && stored->shape[3] != 1;
    Layer changed = is_matrix ? with_mask_program(layer) : layer;
    if (!changed.mask || !finder.replace_tables(changed)) continue;
    drop_unread_inputs(changed);
    layer = std::move(changed);
  }
  const std::vector<int> readers = count_readers(graph);
  for (std::size_t buffer = 0; buffer < readers.size(); ++buffer) {
    if (readers[buffer] == 0 && earlier_readers[buffer] > 0) graph.buffers[buffer].value = {};
  }
}

}  // namespace tinforge
