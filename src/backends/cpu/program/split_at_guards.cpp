// Index-set splitting: a loop is cut where a guard changes, and each piece drops its decided
// guards, its selects and the operands that they do not choose.

#include "backends/cpu/program/split_at_guards.hpp"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "backends/cpu/program/tile_program.hpp"
#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::size_t kMostPieces = 27;
// With fewer elements for each, starting a piece costs more than its guards.
constexpr std::int64_t kLeastMeanElements = 1024;

// The least and the greatest index that a guard tests.
std::pair<std::int64_t, std::int64_t> span_of(const Instruction& guard, const Ints& extents,
                                              const Sizes& sizes) {
  std::int64_t least = guard.affine.offset.evaluate(sizes);
  std::int64_t greatest = least;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::int64_t reach = guard.affine.strides[axis].evaluate(sizes) * (extents[axis] - 1);
    (reach < 0 ? least : greatest) += reach;
  }
  return {least, greatest};
}

std::optional<bool> truth_in(const Ints& extents, const Instruction& step, const Sizes& sizes) {
  if (step.kind != Instruction::Kind::in_range) return std::nullopt;
  const auto [least, greatest] = span_of(step, extents, sizes);
  const std::int64_t limit = step.limit.evaluate(sizes);
  if (std::max<std::int64_t>(least, 0) > std::min(greatest, limit - 1)) return false;
  return least >= 0 && greatest < limit ? std::optional(true) : std::nullopt;
}

// Cuts the axis that moves the guard furthest upwards, where its other axes start and stop
// straddling each bound.
void add_cuts(const Instruction& guard, Ints extents, const Sizes& sizes,
              std::vector<std::set<std::int64_t>>& cuts) {
  const Ints strides = evaluate(guard.affine.strides, sizes);
  const std::size_t axis = std::ranges::max(std::views::iota(std::size_t{0}, extents.size()), {},
                                            [&](std::size_t i) { return strides[i] * extents[i]; });
  if (strides[axis] <= 0) return;
  const std::int64_t extent = std::exchange(extents[axis], 1);
  const auto [least, greatest] = span_of(guard, extents, sizes);
  cuts[axis].insert({0, extent});
  for (const std::int64_t bound : {std::int64_t{0}, guard.limit.evaluate(sizes)}) {
    for (const std::int64_t index : {least, greatest}) {
      const std::int64_t distance = std::max<std::int64_t>(bound - index, 0);
      cuts[axis].insert(std::min(ceil_div(distance, strides[axis]), extent));
    }
  }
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
  const Ints extents = evaluate(piece.extents, sizes);
  std::vector<int> same_as(steps.size());
  std::vector<std::optional<bool>> truths(steps.size());
  for (int i = 0; i < std::ssize(steps); ++i) {
    Instruction& step = steps[same_as[i] = i];
    renumber(step, same_as);
    const auto become = [&](std::int64_t value) {
      step = {.kind = constant, .type = step.type, .value = Tensor(step.type, {})};
      if (value != 0) step.value = integer_tensor(step.type, {}, {value});
    };
    if ((truths[i] = truth_in(extents, step, sizes))) {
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
  if (!program.extra_stores.empty()) return pieces;
  const Ints extents = evaluate(program.extents, sizes);
  std::vector<std::set<std::int64_t>> cuts(extents.size());
  for (const Instruction& step : program.steps) {
    if (step.kind == Instruction::Kind::in_range) add_cuts(step, extents, sizes, cuts);
  }
  const std::size_t most =
      std::min<std::size_t>(kMostPieces, element_count(extents) / kLeastMeanElements);
  for (int axis = 0; axis < program.rank() - program.row_axes; ++axis) {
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
