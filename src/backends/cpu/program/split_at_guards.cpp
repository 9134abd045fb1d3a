// Index-set splitting: a loop is cut where a guard changes, and each piece drops its decided
// guards, its selects and the operands that they do not choose.

#include "backends/cpu/program/split_at_guards.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "backends/cpu/program/tile_program.hpp"
#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::size_t kMostPieces = 27;
// With fewer elements for each, starting a piece costs more than its guards.
constexpr std::int64_t kLeastMeanElements = 1024;

// The one loop axis that a guard moves along, upwards.
std::optional<int> axis_of_guard(const Instruction& step, const Sizes& sizes) {
  if (step.kind != Instruction::Kind::in_range) return std::nullopt;
  const Ints strides = evaluate(step.affine.strides, sizes);
  const auto moving = std::ranges::max_element(strides);
  if (*moving <= 0 || std::ranges::count(strides, 0) + 1 != std::ssize(strides))
    return std::nullopt;
  return static_cast<int>(moving - strides.begin());
}

// The first position at which the guard's index is `value` or more.
std::int64_t first_reaching(const Instruction& guard, int axis, std::int64_t value,
                            const Sizes& sizes) {
  return ceil_div(std::max<std::int64_t>(value - guard.affine.offset.evaluate(sizes), 0),
                  guard.affine.strides[axis].evaluate(sizes));
}

std::optional<bool> truth_in(const Program& piece, const Instruction& step, const Sizes& sizes) {
  const std::optional<int> axis = axis_of_guard(step, sizes);
  if (!axis) return std::nullopt;
  const std::int64_t extent = piece.extents[*axis].evaluate(sizes);
  const std::int64_t first = first_reaching(step, *axis, 0, sizes);
  const std::int64_t end = first_reaching(step, *axis, step.limit.evaluate(sizes), sizes);
  if (first >= std::min(end, extent)) return false;
  return first == 0 && end >= extent ? std::optional(true) : std::nullopt;
}

// Steps keep their order, so the result ends up last.
void keep_what_is_needed_for(int result, std::vector<Instruction>& steps) {
  std::vector<bool> is_needed(result + 1);
  is_needed[result] = true;
  for (int i = result; i >= 0; --i) {
    if (!is_needed[i]) continue;
    for (const int other : steps[i].dependencies()) is_needed[other] = true;
  }
  std::vector<Instruction> kept;
  std::vector<int> moved(result + 1);
  for (int i = 0; i <= result; ++i) {
    if (!is_needed[i]) continue;
    moved[i] = static_cast<int>(kept.size());
    renumber(kept.emplace_back(std::move(steps[i])), moved);
  }
  steps = std::move(kept);
}

void fold_decided_guards(Program& piece, const Sizes& sizes) {
  using enum Instruction::Kind;
  std::vector<Instruction>& steps = piece.steps;
  std::vector<int> same_as(steps.size());
  std::vector<std::optional<bool>> truths(steps.size());
  for (int i = 0; i < std::ssize(steps); ++i) {
    Instruction& step = steps[same_as[i] = i];
    renumber(step, same_as);
    const auto become = [&](std::int64_t value) {
      step = {.kind = constant, .type = step.type, .value = Tensor(step.type, {})};
      if (value != 0) step.value = integer_tensor(step.type, {}, {value});
    };
    if ((truths[i] = truth_in(piece, step, sizes))) {
      become(truths[i] == true ? 1 : 0);
    } else if (step.guard != Instruction::kNone) {
      if (truths[step.guard] == false)
        become(0);
      else if (truths[step.guard] == true)
        step.guard = Instruction::kNone;
    } else if (step.kind == compute && step.opcode == Opcode::select && truths[step.operands[0]]) {
      same_as[i] = step.operands[truths[step.operands[0]] == true ? 1 : 2];
    } else if (step.kind == compute && step.opcode == Opcode::bit_and) {
      for (const int side : {0, 1}) {
        if (const auto truth = truths[step.operands[side]])
          same_as[i] = step.operands[*truth ? 1 - side : side];
      }
    }
  }
  keep_what_is_needed_for(same_as.back(), steps);
}

}  // namespace

std::vector<Program> split_at_guards(const Program& program, const Sizes& sizes) {
  std::vector<Program> pieces{program};
  if (!program.extra_stores.empty() || program.row_axes > 0) return pieces;
  const Ints extents = evaluate(program.extents, sizes);
  std::vector<std::set<std::int64_t>> cuts(extents.size());
  for (const Instruction& step : program.steps) {
    const std::optional<int> axis = axis_of_guard(step, sizes);
    if (!axis) continue;
    for (const std::int64_t value : {std::int64_t{0}, step.limit.evaluate(sizes)})
      cuts[*axis].insert(
          {0, std::min(first_reaching(step, *axis, value, sizes), extents[*axis]), extents[*axis]});
  }
  const std::size_t most =
      std::min<std::size_t>(kMostPieces, element_count(extents) / kLeastMeanElements);
  for (int axis = 0; axis < program.rank(); ++axis) {
    if (cuts[axis].empty() || pieces.size() * (cuts[axis].size() - 1) > most) continue;
    const Ints edges(cuts[axis].begin(), cuts[axis].end());
    for (const Program& whole : std::exchange(pieces, {})) {
      for (std::size_t i = 1; i < edges.size(); ++i) {
        Program& piece = pieces.emplace_back(whole);
        piece.extents[axis] = edges[i] - edges[i - 1];
        each_affine(piece, [&](Affine& affine) {
          affine.offset = affine.offset + affine.strides[axis] * edges[i - 1];
        });
        fold_decided_guards(piece, sizes);
      }
    }
  }
  return pieces;
}

}  // namespace tinforge::cpu
