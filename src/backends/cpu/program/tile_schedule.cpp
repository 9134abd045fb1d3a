// Schedules a TileProgram: a pass for each level of dependent reductions, chains of its pointwise
// steps, and linear-scan allocation of the workspace slots that hold the values between them.

#include <algorithm>
#include <utility>

#include "backends/cpu/program/byte_tables.hpp"
#include "backends/cpu/program/chain_writer.hpp"
#include "backends/cpu/program/tile_program.hpp"
#include "backends/cpu/team.hpp"

namespace tinforge::cpu {
namespace {

using enum Instruction::Kind;

void append_cast(Program& program, DataType type) {
  const int last = static_cast<int>(program.steps.size()) - 1;
  if (program.steps[last].type == type) return;
  program.steps.push_back({.kind = compute, .type = type, .operands = {last}});
}

}  // namespace

void renumber(Instruction& step, const std::vector<int>& moved) {
  for (int& operand : step.operands) operand = moved[operand];
  for (int* other : {&step.offset, &step.guard}) {
    if (*other != Instruction::kNone) *other = moved[*other];
  }
}

Program with_explicit_casts(const Layer& layer) {
  Program program = layer.program ? *layer.program : identity_epilogue(layer.anchor_type);
  std::vector<int> moved;
  for (Instruction& step : std::exchange(program.steps, {})) {
    renumber(step, moved);
    const DataType type = step.type;
    if (step.kind == Instruction::Kind::load) step.type = layer.inputs[step.input].dtype;
    program.steps.push_back(std::move(step));
    append_cast(program, type);
    moved.push_back(static_cast<int>(program.steps.size()) - 1);
  }
  if (!program.extra_stores.empty()) {
    const int result = moved.back();
    for (int output = 1; auto& [step, place] : program.extra_stores) {
      program.steps.push_back(
          {.kind = compute, .type = layer.outputs[output++].dtype, .operands = {moved[step]}});
      step = static_cast<int>(program.steps.size()) - 1;
    }
    program.steps.push_back(
        {.kind = compute, .type = layer.outputs[0].dtype, .operands = {result}});
  }
  append_cast(program, layer.outputs[0].dtype);
  tabulate_functions_of_bytes(program);
  if (program.rank() == 1) {
    program.extents.insert(program.extents.begin(), 1);
    each_affine(program, [](Affine& affine) { affine.strides.insert(affine.strides.begin(), 0); });
  }
  return program;
}

TileProgram::TileProgram(const Program& program, const Sizes& sizes, const Tiling& tiling)
    : program_(program),
      tiling_(tiling),
      extents_(evaluate(program.extents, sizes)),
      store_(walk_of(program.store, sizes)) {
  WorkspaceLayout layout;
  layout.add<std::int64_t>(program.rank());
  values_offset_ = layout.add<Tile>(std::ssize(program.steps));
  std::int64_t widest = 1;
  steps_.reserve(program.steps.size());
  for (const Instruction& instruction : program.steps) {
    Step& step = steps_.emplace_back(step_of(instruction, sizes));
    widest = std::max(widest, step.width);
    if (instruction.kind != Instruction::Kind::reduce) continue;
    const std::int64_t count = (step.varies_by_row ? tiling.size.rows : 1) *
                               (step.varies_by_column ? tiling.size.columns : 1);
    step.result_offset = layout.add_bytes(count * step.width);
    step.totals_offset = layout.add<double>(count);
  }
  slots_offset_ = workspace_bytes_ = layout.bytes();
  // The extra line keeps slots from starting on the same cache sets.
  slot_bytes_ = round_up(tiling.size.rows * tiling.size.columns * widest, 64) + 64;

  const std::vector<std::vector<int>> targets = pass_targets();
  for (const std::vector<int>& reductions : targets) add_pass(reductions, false);
  std::vector<int> stored{static_cast<int>(steps_.size()) - 1};
  for (const StoredStep& extra : program.extra_stores) stored.push_back(extra.step);
  add_pass(stored, targets.empty());
}

TileProgram::Walk TileProgram::walk_of(const Affine& affine, const Sizes& sizes) const {
  Walk walk{affine.offset.evaluate(sizes), evaluate(affine.strides, sizes)};
  if (walk.strides.empty()) return walk;
  if (extents_[tiling_.row_axis] > 1) walk.row_stride = walk.strides[tiling_.row_axis];
  if (extents_[tiling_.column_axis] > 1) walk.column_stride = walk.strides[tiling_.column_axis];
  return walk;
}

TileProgram::Step TileProgram::step_of(const Instruction& instruction, const Sizes& sizes) const {
  Step step{&instruction, width_of(instruction.type), walk_of(instruction.affine, sizes),
            instruction.limit.evaluate(sizes)};
  step.varies_by_row = step.walk.row_stride != 0 || instruction.kind == anchor;
  step.varies_by_column = step.walk.column_stride != 0 || instruction.kind == anchor;
  for (const int other : instruction.dependencies()) {
    step.varies_by_row |= steps_[other].varies_by_row;
    step.varies_by_column |= steps_[other].varies_by_column;
  }
  // A single column is made dense, so that its steps take all its rows at once.
  const std::int64_t stride =
      step.varies_by_column ? step.walk.column_stride : step.walk.row_stride;
  step.is_in_place = instruction.kind == constant || instruction.kind == anchor ||
                     (instruction.kind == Instruction::Kind::load &&
                      instruction.dependencies().empty() && (stride == 0 || stride == 1));
  if (instruction.kind == compute) {
    const DataType type = program_.steps[instruction.operands.back()].type;
    step.operation.emplace(instruction.opcode, type, instruction.type);
  } else if (instruction.kind == Instruction::Kind::reduce) {
    step.fold.emplace(instruction.reduction, instruction.type);
    step.varies_by_row &= !is_reduced(tiling_.row_axis);
    step.varies_by_column &= !is_reduced(tiling_.column_axis);
  }
  return step;
}

// The reductions that each pass but the last gathers; none if a tile holds whole rows.
std::vector<std::vector<int>> TileProgram::pass_targets() const {
  bool holds_whole_rows = true;
  for (int axis = program_.rank() - program_.row_axes; axis < program_.rank(); ++axis) {
    const std::int64_t span = axis == tiling_.row_axis      ? tiling_.size.rows
                              : axis == tiling_.column_axis ? tiling_.size.columns
                                                            : 1;
    holds_whole_rows &= span >= extents_[axis];
  }
  std::vector<std::vector<int>> targets;
  if (holds_whole_rows) return targets;
  std::vector<std::size_t> earliest(steps_.size());
  for (int i = 0; i < std::ssize(steps_); ++i) {
    for (const int other : program_.steps[i].dependencies()) {
      earliest[i] = std::max(earliest[i], earliest[other]);
    }
    if (!steps_[i].fold) continue;
    if (targets.size() == earliest[i]) targets.emplace_back();
    targets[earliest[i]++].push_back(i);
  }
  return targets;
}

// Unless `computes_reductions`, the reductions that targets use come from earlier passes.
std::vector<bool> TileProgram::needed_for(const std::vector<int>& targets,
                                          bool computes_reductions) const {
  std::vector<bool> is_needed(steps_.size());
  // A reduction that ends the program is gathered by one pass, and only stored by the last.
  if (!passes_.empty() && passes_.back().back().step == targets[0]) return is_needed;
  for (const int target : targets) is_needed[target] = true;
  for (std::size_t i = steps_.size(); i-- > 0;) {
    if (!is_needed[i]) continue;
    for (const int other : program_.steps[i].dependencies()) {
      if (computes_reductions || !steps_[other].fold) is_needed[other] = true;
    }
  }
  return is_needed;
}

// A chain's steps all have the tile's whole size.
bool TileProgram::may_chain(int step) const {
  return steps_[step].varies_by_column && (steps_[step].varies_by_row || tiling_.size.rows == 1) &&
         has_link(program_, program_.steps[step]);
}

// Single steps and chains, in an order that can run. A chain waits until a step needs its values.
std::vector<std::vector<int>> TileProgram::in_groups(const std::vector<bool>& is_needed) const {
  std::vector<std::vector<int>> groups;
  std::vector<int> chain;
  const auto is_in_chain = [&](int step) { return std::ranges::binary_search(chain, step); };
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (!is_needed[i]) continue;
    const bool joins = may_chain(i);
    if (joins ? chain.size() == kMostChainSteps
              : std::ranges::any_of(program_.steps[i].dependencies(), is_in_chain)) {
      groups.push_back(std::exchange(chain, {}));
    }
    (joins ? chain : groups.emplace_back()).push_back(i);
  }
  if (!chain.empty()) groups.push_back(chain);
  return groups;
}

// The output in which a step can be computed, as the whole tile is stored there in rows.
int TileProgram::direct_output(int step) const {
  const Step& own = steps_[step];
  if (program_.stores_per_row || own.fold || store_.column_stride != 1 || !own.varies_by_column ||
      (!own.varies_by_row && tiling_.size.rows > 1)) {
    return Instruction::kNone;
  }
  if (step + 1 == std::ssize(steps_)) return 0;
  const std::vector<StoredStep>& extras = program_.extra_stores;
  const auto extra = std::ranges::find(extras, step, &StoredStep::step);
  return extra == extras.end() ? Instruction::kNone : static_cast<int>(extra - extras.begin()) + 1;
}

// Gives each value that outlives its group a slot that no value still in use has.
void TileProgram::add_pass(const std::vector<int>& targets, bool computes_reductions) {
  const std::vector<std::vector<int>> groups = in_groups(needed_for(targets, computes_reductions));
  std::vector<std::size_t> last_use(steps_.size());
  for (std::size_t now = 0; now < groups.size(); ++now) {
    for (const int step : groups[now]) {
      for (const int other : program_.steps[step].dependencies()) last_use[other] = now;
    }
  }
  for (const int target : targets) last_use[target] = groups.size();
  Pass& pass = passes_.emplace_back();
  std::vector<std::size_t> busy_until;
  std::vector<bool> is_stored(steps_.size());
  for (std::size_t now = 0; now < groups.size(); ++now) {
    const bool is_chain = groups[now].size() > 1;
    for (const int step : groups[now]) {
      is_stored[step] = last_use[step] > now;
      if (!is_stored[step]) continue;
      Action& action = pass.emplace_back(step, 0, direct_output(step), is_chain);
      if (action.output != Instruction::kNone || steps_[step].is_in_place) continue;
      const std::int64_t slot =
          std::ranges::find_if(busy_until, [&](std::size_t until) { return until < now; }) -
          busy_until.begin();
      if (slot == std::ssize(busy_until)) busy_until.emplace_back();
      busy_until[slot] = last_use[step];
      action.slot_offset = slots_offset_ + slot * slot_bytes_;
      workspace_bytes_ = std::max(workspace_bytes_, action.slot_offset + slot_bytes_);
    }
    if (is_chain) pass.back().links = write_chain(program_, groups[now], is_stored);
  }
}

}  // namespace tinforge::cpu
