#include "ir/program.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/convert.hpp"

namespace tinforge {
namespace {

using enum Instruction::Kind;

std::string affine_text(const Affine& affine) {
  return fmt::format("{}+{}", affine.offset, to_string(affine.strides));
}

std::string constant_text(const Tensor& value) {
  if (is_opaque(value.type())) return std::to_string(value.values<std::uint8_t>()[0]);
  if (is_float(value.type())) return fmt::format("{}", to_vector<double>(value)[0]);
  return std::to_string(to_vector<std::int64_t>(value)[0]);
}

std::string step_text(const Instruction& step) {
  switch (step.kind) {
    case constant: return constant_text(step.value);
    case index: return fmt::format("index {}", affine_text(step.affine));
    case in_range: return fmt::format("in_range {} < {}", affine_text(step.affine), step.limit);
    case anchor: return step.is_partner() ? "partner " + affine_text(step.affine) : "anchor";
    case compute: return fmt::format("{}(${})", step.opcode, fmt::join(step.operands, ", $"));
    case reduce: return fmt::format("reduce_{}(${})", step.reduction, step.operands[0]);
    case load: break;
  }
  std::string text = fmt::format("load in{} {}", step.input, affine_text(step.affine));
  if (step.offset != Instruction::kNone) text += fmt::format("+${}", step.offset);
  if (step.guard != Instruction::kNone) text += fmt::format(" if ${}", step.guard);
  return text;
}

void erase_axis(Program& program, int axis) {
  program.extents.erase(program.extents.begin() + axis);
  each_affine(program,
              [&](Affine& affine) { affine.strides.erase(affine.strides.begin() + axis); });
}

bool walks_as_one(const Program& program, int outer) {
  bool is_even = true;
  each_affine(program, [&](const Affine& affine) {
    is_even &= affine.strides[outer] == affine.strides[outer + 1] * program.extents[outer + 1];
  });
  return is_even;
}

// Returns how many axes are left of [first, last).
int merge_range(Program& program, int first, int last, int fewest) {
  for (int axis = last; axis-- > first && last - first > fewest;) {
    if (program.extents[axis] != 1) continue;
    erase_axis(program, axis);
    --last;
  }
  for (int outer = last - 1; outer-- > first;) {
    if (!walks_as_one(program, outer)) continue;
    program.extents[outer + 1] = program.extents[outer + 1] * program.extents[outer];
    erase_axis(program, outer);
    --last;
  }
  return last - first;
}

}  // namespace

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum{a.offset + b.offset, a.strides};
  for (std::size_t i = 0; i < sum.strides.size(); ++i)
    sum.strides[i] = sum.strides[i] + b.strides[i];
  return sum;
}

Affine operator*(const Affine& a, const Dim& factor) {
  Affine scaled{a.offset * factor, a.strides};
  for (Dim& stride : scaled.strides) stride = stride * factor;
  return scaled;
}

std::vector<int> Instruction::dependencies() const {
  std::vector<int> steps = operands;
  if (offset != kNone) steps.push_back(offset);
  if (guard != kNone) steps.push_back(guard);
  return steps;
}

bool Program::has(Instruction::Kind kind) const {
  return std::ranges::any_of(steps, [&](const Instruction& step) { return step.kind == kind; });
}

std::vector<bool> varies_along(const Program& program, int first, int last) {
  const bool is_within_row = first >= program.rank() - program.row_axes;
  std::vector<bool> varies;
  for (const Instruction& step : program.steps) {
    bool changes = step.kind == anchor && first < last;
    for (int axis = first; axis < last && !step.affine.strides.empty(); ++axis) {
      changes |= step.affine.strides[axis] != 0;
    }
    for (const int other : step.dependencies()) changes |= varies[other];
    varies.push_back(changes && (step.kind != reduce || !is_within_row));
  }
  return varies;
}

bool is_jump(const Program& program, const Instruction& step) {
  if (step.kind != compute || !is_float(program.steps[step.operands.back()].type)) return false;
  return !is_float(step.type) || step.opcode == Opcode::rem ||
         (step.opcode >= Opcode::floor && step.opcode <= Opcode::round);
}

void permute_axes(Program& program, const Axes& order) {
  const auto permute = [&](Shape& values) {
    Shape permuted;
    for (const int axis : order) permuted.push_back(values[axis]);
    values = std::move(permuted);
  };
  permute(program.extents);
  each_affine(program, [&](Affine& affine) { permute(affine.strides); });
}

bool split_axis(Program& program, int axis, const Dim& inner) {
  const std::optional<Dim> outer = exact_div(program.extents[axis], inner);
  if (!outer) return false;
  program.extents[axis] = inner;
  program.extents.insert(program.extents.begin() + axis, *outer);
  each_affine(program, [&](Affine& affine) {
    affine.strides.insert(affine.strides.begin() + axis, affine.strides[axis] * inner);
  });
  return true;
}

std::optional<int> split_off_last(Program& program, const Dim& count) {
  Dim left = count;
  for (int axis = program.rank(); axis-- > 0 && left != 0;) {
    const int taken = program.rank() - axis;
    if (program.extents[axis] == left || split_axis(program, axis, left)) return taken;
    left = program.extents[axis] == 0 ? 0 : exact_div(left, program.extents[axis]).value_or(0);
  }
  return std::nullopt;
}

int merge_axes(Program& program, int kept_apart) {
  const int boundary = program.rank() - kept_apart;
  const int inner = merge_range(program, boundary, program.rank(), 1);
  merge_range(program, 0, boundary, inner == 0 ? 1 : 0);
  return inner;
}

Program identity_epilogue(const TensorType& anchor_type) {
  const Shape& shape = anchor_type.shape;
  Program program{.extents = {product({shape.begin(), shape.end() - 1}), shape.back()},
                  .steps = {{.kind = anchor, .type = compute_type(anchor_type.dtype)}},
                  .store = {0, {shape.back(), 1}}};
  merge_axes(program, 1);
  return program;
}

std::string to_string(const Program& program) {
  std::string text = fmt::format("  for {}", to_string(program.extents));
  if (program.row_axes > 0) text += fmt::format(", rows of {} axes", program.row_axes);
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    text += fmt::format("\n  ${} = {} : {}", i, step_text(program.steps[i]), program.steps[i].type);
  }
  if (program.column_axes > 1) text += fmt::format("\n  columns of {} axes", program.column_axes);
  if (program.stores_per_pair) text += "\n  one result for each pair";
  if (program.may_approximate) text += "\n  roughly";
  for (const auto& [step, place] : program.extra_stores) {
    text += fmt::format("\n  store ${} too", step);
    if (place != program.store) text += " " + affine_text(place);
  }
  return text + fmt::format("\n  store{} {}\n", program.stores_per_row ? " per row" : "",
                            affine_text(program.store));
}

}  // namespace tinforge
