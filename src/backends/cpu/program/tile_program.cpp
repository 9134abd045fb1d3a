// A vectorised interpreter for fused programs: each step or chain runs over a whole tile that stays
// in cache, which amortises the dispatch and needs no compiler at run time.

#include "backends/cpu/program/tile_program.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/program/byte_tables.hpp"
#include "backends/cpu/team.hpp"

namespace tinforge::cpu {
namespace {

using Kind = Instruction::Kind;

// Tiles are also written through, so they hold no const pointers.
std::byte* bytes_of(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

void fill_in_range(std::int64_t first, std::int64_t stride, std::int64_t limit, std::int64_t count,
                   std::uint8_t* result) {
  if (stride != 1) {
    for (std::int64_t i = 0; i < count; ++i, first += stride) {
      result[i] = first >= 0 && first < limit ? 1 : 0;
    }
    return;
  }
  const std::int64_t begin = std::clamp<std::int64_t>(-first, 0, count);
  std::memset(result, 0, count);
  std::memset(result + begin, 1, std::clamp(limit - first, begin, count) - begin);
}

// A long float32 sum would drift, so tiles' sums are added up in float64.
void add_to_totals(const float* sums, std::int64_t count, const TileProgram::Cursor& cursor,
                   double* totals, float* result) {
  if (cursor.starts_rows) std::fill_n(totals, count, 0);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) totals[i] += sums[i];
  if (!cursor.ends_rows) return;
  for (std::int64_t i = 0; i < count; ++i) result[i] = static_cast<float>(totals[i]);
}

}  // namespace

std::int64_t TileProgram::Walk::at(const std::int64_t* position) const {
  std::int64_t sum = offset;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) sum += position[axis] * strides[axis];
  return sum;
}

std::int64_t* TileProgram::position(const Cursor& cursor) {
  return part_of<std::int64_t>(cursor.workspace, 0);
}

Tile* TileProgram::values(const Cursor& cursor) const {
  return part_of<Tile>(cursor.workspace, values_offset_);
}

void TileProgram::run(int pass, const Cursor& cursor) const {
  const std::int64_t first_stored = store_.at(position(cursor));
  const auto place_in = [&](int output, std::int64_t width) {
    return bytes_of(output == 0 ? cursor.args.output : cursor.args.more_outputs[output - 1]) +
           first_stored * width;
  };
  Tile* results = values(cursor);
  for (const Action& action : passes_[pass]) {
    const Step& step = steps_[action.step];
    const TileSize size{step.varies_by_row ? cursor.size.rows : 1,
                        step.varies_by_column ? cursor.size.columns : 1};
    const Tile slot =
        action.output == Instruction::kNone
            ? Tile{cursor.workspace + action.slot_offset,
                   step.varies_by_row ? size.columns * step.width : 0, !step.varies_by_column}
            : Tile{place_in(action.output, step.width), store_.row_stride * step.width};
    results[action.step] = action.is_chained ? slot : evaluate_step(step, slot, size, cursor);
    if (!action.links.empty() && !run_chain(action.links, results, size))
      cursor.args.report(Opcode::checked_finite);
  }
  if (pass + 1 != pass_count()) return;
  TileSize stored = cursor.size;
  if (program_.stores_per_row && is_reduced(tiling_.row_axis)) stored.rows = 1;
  if (program_.stores_per_row && is_reduced(tiling_.column_axis)) stored.columns = 1;
  for (int output = 0; output <= std::ssize(program_.extra_stores); ++output) {
    const std::size_t step =
        output == 0 ? steps_.size() - 1 : program_.extra_stores[output - 1].step;
    const std::int64_t width = steps_[step].width;
    std::byte* place = place_in(output, width);
    if (results[step].data == place) continue;
    copy_tile(strided(results[step], width), {place, store_.row_stride, store_.column_stride},
              stored, width);
  }
}

// Returns the step's values, which it computes into `slot` unless they already lie elsewhere.
Tile TileProgram::evaluate_step(const Step& step, Tile slot, TileSize size,
                                const Cursor& cursor) const {
  const Instruction& instruction = *step.instruction;
  if (is_look_up(instruction)) {
    look_up(instruction, values(cursor)[instruction.operands[0]], slot, size);
    return slot;
  }
  if (step.operation) {
    TileOperation::Operands operands;
    for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
      operands[i] = values(cursor)[instruction.operands[i]];
    }
    if (!step.operation->run(operands, slot, size)) cursor.args.report(instruction.opcode);
    return slot;
  }
  switch (instruction.kind) {
    case Kind::constant: return {bytes_of(instruction.value.data()), 0, true};
    case Kind::anchor: return cursor.anchor;
    case Kind::load: return load(step, slot, size, cursor);
    case Kind::reduce: return reduce(step, slot.data, cursor);
    default: break;
  }
  const std::int64_t stride = step.walk.column_stride;
  std::int64_t first = step.walk.at(position(cursor));
  for (std::int64_t row = 0; row < size.rows; ++row, first += step.walk.row_stride) {
    if (instruction.kind == Kind::in_range) {
      fill_in_range(first, stride, step.limit, size.columns, slot.row<std::uint8_t>(row));
      continue;
    }
    auto* indices = slot.row<std::int64_t>(row);
    for (std::int64_t i = 0; i < size.columns; ++i) indices[i] = first + i * stride;
  }
  return slot;
}

Tile TileProgram::load(const Step& step, Tile slot, TileSize size, const Cursor& cursor) const {
  const Instruction& instruction = *step.instruction;
  const auto value_of = [&](int other) {
    return other == Instruction::kNone ? Tile{} : values(cursor)[other];
  };
  const Tile offsets = value_of(instruction.offset);
  const Tile guards = value_of(instruction.guard);
  const StridedTile source{bytes_of(cursor.args.inputs[instruction.input]), step.walk.row_stride,
                           step.walk.column_stride};
  const std::int64_t first = step.walk.at(position(cursor));
  if (step.is_in_place) {
    return {source.data + first * step.width, source.row_stride * step.width,
            source.column_stride == 0};
  }
  gather_tile(source, first, offsets, guards, slot, size, step.width);
  return slot;
}

Tile TileProgram::reduce(const Step& step, std::byte* slot, const Cursor& cursor) const {
  const TileFold& fold = step.fold.value();
  const bool folds_rows = is_reduced(tiling_.row_axis);
  const bool folds_columns = is_reduced(tiling_.column_axis);
  TileSize size{folds_rows || step.varies_by_row ? cursor.size.rows : 1,
                folds_columns || step.varies_by_column ? cursor.size.columns : 1};
  Tile part = values(cursor)[step.instruction->operands[0]];
  // Each stage below writes the slot no faster than it reads it.
  if (folds_columns) {
    if (part.is_splat) {
      const Tile spread{slot, size.columns * step.width};
      copy_tile(strided(part, step.width), strided(spread, step.width), size, step.width);
      part = spread;
    }
    fold.fold_columns(part, {slot, step.width}, size);
    if (folds_rows) fold.fold_columns({slot}, {slot}, {1, size.rows});
    size = {1, folds_rows ? 1 : size.rows};
  } else if (folds_rows) {
    fold.fold_rows(part, slot, size, true);
    size.rows = 1;
  } else {
    copy_tile(strided(part, step.width), {slot, size.columns, 1}, size, step.width);
    size = {1, size.rows * size.columns};
  }

  std::byte* result = cursor.workspace + step.result_offset;
  const bool is_float_sum =
      step.instruction->reduction == ReduceKind::sum && step.instruction->type == DataType::float32;
  if (is_float_sum && pass_count() > 1) {
    add_to_totals(part_of<float>(slot, 0), size.columns, cursor,
                  part_of<double>(cursor.workspace, step.totals_offset), part_of<float>(result, 0));
  } else {
    fold.fold_rows({slot}, result, size, cursor.starts_rows);
  }
  const std::int64_t row_bytes = (step.varies_by_column ? cursor.size.columns : 1) * step.width;
  return {result, step.varies_by_row ? row_bytes : 0, !step.varies_by_column};
}

}  // namespace tinforge::cpu
