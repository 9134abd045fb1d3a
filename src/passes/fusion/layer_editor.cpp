#include "passes/fusion/layer_editor.hpp"

#include <algorithm>
#include <utility>

namespace tinforge {
namespace {

using Kind = Instruction::Kind;

Instruction cast_of(int step, DataType type) {
  return {.kind = Kind::compute, .type = type, .operands = {step}};
}

}  // namespace

LayerEditor::LayerEditor(Layer layer) : layer_(std::move(layer)) {
  if (!layer_.program) layer_.program = identity_epilogue(layer_.anchor_type);
  Program& own = *layer_.program;
  own.extra_stores.insert(own.extra_stores.begin(),
                          {static_cast<int>(own.steps.size()) - 1, own.store});
}

int LayerEditor::position_of(int buffer) const {
  return static_cast<int>(std::ranges::find(layer_.outputs, buffer, &Operand::buffer) -
                          layer_.outputs.begin());
}

StoredStep LayerEditor::store_of(int buffer) const {
  return program().extra_stores.at(position_of(buffer));
}

int LayerEditor::add(Instruction step) {
  layer_.program->steps.push_back(std::move(step));
  return static_cast<int>(program().steps.size()) - 1;
}

int LayerEditor::read(Instruction load, const Operand& input) {
  const auto known = std::ranges::find(std::span(layer_.inputs).subspan(layer_.anchor_inputs),
                                       input.buffer, &Operand::buffer);
  load.input = static_cast<int>(std::to_address(known) - layer_.inputs.data());
  if (load.input == std::ssize(layer_.inputs)) layer_.inputs.push_back(input);
  return add(std::move(load));
}

// Only a matmul's kernels take several column axes.
bool LayerEditor::split(int axis, const Dim& inner) {
  Program& own = *layer_.program;
  const int from_end = own.rank() - axis;
  if ((layer_.anchor && from_end <= own.column_axes) || !split_axis(own, axis, inner)) return false;
  if (from_end <= own.row_axes) ++own.row_axes;
  return true;
}

// Splits the loops of both, and orders the reader's, until the load walks as the store does.
bool LayerEditor::align(Program& reader, int load, int store) {
  merge_axes(reader, 0);
  const Shape& theirs = reader.steps[load].affine.strides;
  const Shape& ours = program().extra_stores[store].place.strides;
  Axes order;
  for (int axis = program().rank(); axis-- > 0;) {
    const Dim extent = program().extents[axis];
    if (extent == 1) {
      reader.extents.emplace_back(1);
      each_affine(reader, [](Affine& affine) { affine.strides.emplace_back(0); });
      order.insert(order.begin(), reader.rank() - 1);
      continue;
    }
    int match = static_cast<int>(std::ranges::find(theirs, ours[axis]) - theirs.begin());
    if (match == reader.rank() || std::ranges::count(order, match) > 0) return false;
    if (reader.extents[match] != extent) {
      if (split_axis(reader, match, extent)) {
        for (int& later : order) later += later > match ? 1 : 0;
        ++match;
      } else if (split(axis, reader.extents[match])) {
        ++axis;
      } else {
        return false;
      }
    }
    order.insert(order.begin(), match);
  }
  if (product(reader.extents) != product(program().extents)) return false;
  permute_axes(reader, order);
  return true;
}

std::optional<StoredStep> LayerEditor::append(const Layer& reader, int buffer, bool rounds) {
  Program steps = *reader.program;
  const auto reads_it = [&](const Instruction& step) {
    return step.kind == Kind::load && reader.inputs[step.input].buffer == buffer;
  };
  const int load =
      static_cast<int>(std::ranges::find_if(steps.steps, reads_it) - steps.steps.begin());
  if (std::ranges::count_if(steps.steps, reads_it) != 1 ||
      !steps.steps[load].dependencies().empty() ||
      steps.steps[load].affine.offset != store_of(buffer).place.offset ||
      !align(steps, load, position_of(buffer)))
    return std::nullopt;
  int value = store_of(buffer).step;
  if (const DataType type = layer_.outputs[position_of(buffer)].dtype; rounds && is_half(type))
    value = add(cast_of(add(cast_of(value, type)), DataType::float32));
  std::vector<int> places;
  for (Instruction step : steps.steps) {
    for (int& operand : step.operands) operand = places[operand];
    if (step.guard != Instruction::kNone) step.guard = places[step.guard];
    places.push_back(reads_it(step)            ? value
                     : step.kind == Kind::load ? read(step, reader.inputs[step.input])
                                               : add(step));
  }
  layer_.program->may_approximate |= steps.may_approximate;
  return StoredStep{places.back(), steps.store};
}

void LayerEditor::add_store(StoredStep store, const Operand& output) {
  layer_.program->extra_stores.push_back(std::move(store));
  layer_.outputs.push_back(output);
}

Layer LayerEditor::finish() const {
  Layer result = layer_;
  Program& made = *result.program;
  const StoredStep first = made.extra_stores.at(0);
  made.extra_stores.erase(made.extra_stores.begin());
  made.store = first.place;
  // The first result stays the last step.
  made.steps.push_back(cast_of(first.step, made.steps[first.step].type));
  return result;
}

}  // namespace tinforge
