// Epilogues that read two columns at once, as gated MLPs and rotary embeddings do. No formula is
// matched: every load of the matmul's result is followed through each column. The steps and their
// order stay, so it assumes nothing of values.

#include "passes/fusion/paired_epilogue.hpp"

#include <algorithm>

#include "passes/view.hpp"

namespace tinforge {
namespace {

// Shorter runs of neighbouring columns would cost more in stores than the epilogue saves.
constexpr std::int64_t kShortestRun = 8;
constexpr std::int64_t kShortestPairedRun = 4;

// Gives a gate, which has a point for each pair, an axis for the pair's two members.
bool walk_both_members(Program& program, std::vector<Instruction*> loads) {
  if (loads.size() != 2) return false;
  if (loads[0]->affine.offset != 0) std::swap(loads[0], loads[1]);
  const Dim distance = loads[1]->affine.offset;
  if (loads[0]->affine != Affine{0, loads[1]->affine.strides}) return false;
  program.extents.emplace_back(2);
  each_affine(program, [](Affine& affine) { affine.strides.emplace_back(0); });
  loads[0]->affine.strides.back() = distance;
  loads[1]->affine.strides.back() = -distance;
  return program.stores_per_pair = true;
}

class ColumnWalk {
 public:
  explicit ColumnWalk(const Program& program)
      : program_(program),
        first_(program.rank() - program.column_axes),
        extents_(evaluate({program.extents.begin() + first_, program.extents.end()})) {}

  // How far from its own column the load reads, if that is its partner's wherever it reads at all.
  std::optional<std::int64_t> distance_of(const Instruction& load) const {
    Affine apart = load.affine;
    const Shape dense = dense_strides(program_.extents);
    for (int axis = 0; axis < program_.rank(); ++axis)
      apart.strides[axis] = apart.strides[axis] - dense[axis];
    if (!depends_on_column_alone(apart)) return std::nullopt;
    std::int64_t distance = 0;
    for (std::int64_t column = 0; column < element_count(extents_); ++column) {
      if (!may_hold(load.guard, column)) continue;
      const std::int64_t gap = at(apart, column);
      if (distance == 0) distance = std::abs(gap);
      if (gap == 0 || gap != (column / distance % 2 == 0 ? distance : -distance))
        return std::nullopt;
    }
    return distance > 0 ? std::optional(distance) : std::nullopt;
  }

 private:
  bool depends_on_column_alone(const Affine& affine) const {
    return affine.offset.is_constant() && is_static(affine.strides) &&
           std::count(affine.strides.begin(), affine.strides.begin() + first_, 0) == first_;
  }

  std::int64_t at(const Affine& affine, std::int64_t column) const {
    std::int64_t sum = affine.offset.value();
    for (std::size_t axis = extents_.size(); axis-- > 0; column /= extents_[axis])
      sum += column % extents_[axis] * affine.strides[first_ + axis].value();
    return sum;
  }

  bool may_hold(int guard, std::int64_t column) const {
    if (guard == Instruction::kNone) return true;
    const Instruction& step = program_.steps[guard];
    if (step.kind == Instruction::Kind::compute && step.opcode == Opcode::bit_and)
      return may_hold(step.operands[0], column) && may_hold(step.operands[1], column);
    if (step.kind != Instruction::Kind::in_range || !depends_on_column_alone(step.affine) ||
        !step.limit.is_constant()) {
      return true;
    }
    return at(step.affine, column) >= 0 && at(step.affine, column) < step.limit.value();
  }

  const Program& program_;
  int first_;
  Ints extents_;
};

}  // namespace

std::optional<Program> as_paired_epilogue(Program program, int input, const Shape& result) {
  std::vector<Instruction*> loads;
  for (Instruction& step : program.steps) {
    if (step.kind == Instruction::Kind::load && step.input == input) loads.push_back(&step);
  }
  const Dim& columns = result.back();
  if (product(program.extents) * 2 == product(result) && !walk_both_members(program, loads))
    return std::nullopt;
  if (product(program.extents) != product(result) || !columns.is_constant()) return std::nullopt;
  std::optional<Axes> order;
  for (const Instruction* load : loads) {
    if (!order && load->affine.offset == 0)
      order = dense_order(program.extents, load->affine.strides);
  }
  if (!order) return std::nullopt;
  permute_axes(program, *order);
  merge_axes(program, 0);
  program.column_axes = split_off_last(program, columns).value_or(0);
  if (program.column_axes == 0) return std::nullopt;

  const Affine own{0, dense_strides(program.extents)};
  for (Instruction* load : loads) {
    if (load->affine == own) {
      *load = {.kind = Instruction::Kind::anchor, .type = load->type};
      continue;
    }
    const std::optional<std::int64_t> distance = ColumnWalk(program).distance_of(*load);
    if (!distance || (program.pair_distance > 0 && program.pair_distance != *distance))
      return std::nullopt;
    program.pair_distance = *distance;
    load->kind = Instruction::Kind::anchor;
    load->input = Instruction::kNone;
  }
  const std::int64_t distance = program.pair_distance;
  const bool has_runs = distance == 0 ? program.extents.back().is_multiple_of(kShortestRun)
                                      : program.extents.back().is_multiple_of(kShortestPairedRun) &&
                                            distance % kShortestPairedRun == 0 &&
                                            columns.is_multiple_of(2 * distance);
  return has_runs && program.store.strides.back() == 1 ? std::optional(std::move(program))
                                                       : std::nullopt;
}

}  // namespace tinforge
