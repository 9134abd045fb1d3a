// Value numbering and dead-code removal for a program's steps. 16-bit floats are held as float32,
// and only sums are rounded as the model says: it assumes that extra bits elsewhere do no harm.

#include "passes/fusion/step_list.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "base/convert.hpp"

namespace tinforge {
namespace {

using Kind = Instruction::Kind;

Affine constant_like(const Affine& other, const Dim& value) {
  return {value, Shape(other.strides.size(), 0)};
}

// Rounding before such a step or after it gives the same.
bool only_chooses(Opcode opcode) {
  return opcode == Opcode::min || opcode == Opcode::max || opcode == Opcode::select ||
         opcode == Opcode::neg || opcode == Opcode::abs;
}

}  // namespace

void append_key(std::string& key, const Affine& affine) {
  const auto append = [&](const Dim& dim) {
    const std::uint64_t hash = dim.hash();
    key.append(reinterpret_cast<const char*>(&hash), sizeof hash);
  };
  append(affine.offset);
  for (const Dim& stride : affine.strides) append(stride);
}

int StepList::add(Instruction step) {
  std::string key = fmt::format("{} {} {} {} {} {} {} {} {};", static_cast<int>(step.kind),
                                step.type, step.operands, step.opcode, step.reduction,
                                step.limit.hash(), step.input, step.offset, step.guard);
  append_key(key, step.affine);
  if (step.kind == Kind::constant)
    key.append(static_cast<const char*>(step.value.data()), step.value.bytes());
  const auto [entry, is_new] = step_by_key_.try_emplace(key, static_cast<int>(steps_.size()));
  if (!is_new) return entry->second;
  const auto holds_sum = [&](int operand) { return holds_sum_[operand]; };
  holds_sum_.push_back(
      step.opcode == Opcode::add || step.opcode == Opcode::sub ||
      (only_chooses(step.opcode) && std::ranges::any_of(step.operands, holds_sum)));
  steps_.push_back(std::move(step));
  return entry->second;
}

int StepList::constant(const Tensor& value) {
  const DataType type = compute_type(value.type());
  Tensor own(type, {});
  if (type == value.type()) {
    std::memcpy(own.data(), value.data(), own.bytes());
  } else {
    convert(value.reshaped({}), own);
  }
  return add({.kind = Kind::constant, .type = type, .value = own});
}

int StepList::compute(Opcode opcode, DataType type, std::vector<int> operands) {
  return add(
      {.kind = Kind::compute, .type = type, .operands = std::move(operands), .opcode = opcode});
}

int StepList::cast(int step, DataType type) {
  return steps_[step].type == type ? step : compute(Opcode::cast, type, {step});
}

int StepList::rounded_if_sum(int step, DataType type) {
  return is_half(type) && holds_sum_[step] ? cast(cast(step, type), compute_type(type)) : step;
}

int StepList::pointwise(const op::Pointwise& pointwise, DataType operand_type,
                        std::vector<int> operands) {
  const DataType held = compute_type(pointwise.result);
  if (!only_chooses(pointwise.opcode)) {
    for (int& operand : operands) operand = rounded_if_sum(operand, operand_type);
  }
  if (pointwise.opcode == Opcode::cast) return cast(cast(operands[0], pointwise.result), held);
  if (pointwise.opcode != Opcode::bitcast)
    return compute(pointwise.opcode, held, std::move(operands));
  return cast(compute(Opcode::bitcast, pointwise.result, {cast(operands[0], operand_type)}), held);
}

int StepList::both(int a, int b) {
  if (a == kNone || b == kNone) return a == kNone ? b : a;
  return compute(Opcode::bit_and, DataType::boolean, {a, b});
}

std::optional<bool> StepList::truth_of(int step) const {
  if (steps_[step].kind != Kind::constant) return std::nullopt;
  return steps_[step].value.values<std::uint8_t>()[0] != 0;
}

int StepList::value_of(const Index& index) {
  if (index.dynamic != kNone && index.affine == constant_like(index.affine, 0))
    return index.dynamic;
  const int known = add({.kind = Kind::index, .type = DataType::int64, .affine = index.affine});
  return index.dynamic == kNone ? known
                                : compute(Opcode::add, DataType::int64, {known, index.dynamic});
}

int StepList::is_in_range(const Index& index, const Dim& limit) {
  constexpr DataType kBoolean = DataType::boolean;
  if (index.dynamic == kNone) {
    const Dim& offset = index.affine.offset;
    if (index.affine == constant_like(index.affine, offset) && is_static({offset, limit})) {
      const bool holds = offset.value() >= 0 && offset.value() < limit.value();
      return constant(integer_tensor(kBoolean, {}, {holds ? 1 : 0}));
    }
    return add({.kind = Kind::in_range, .type = kBoolean, .affine = index.affine, .limit = limit});
  }
  const int position = value_of(index);
  const int low = value_of({constant_like(index.affine, 0)});
  const int high = value_of({constant_like(index.affine, limit)});
  const int is_past_low = compute(Opcode::less_equal, kBoolean, {low, position});
  return both(is_past_low, compute(Opcode::less, kBoolean, {position, high}));
}

Index StepList::scaled(const Index& index, const Dim& factor) {
  Index result{index.affine * factor, index.dynamic};
  if (index.dynamic != kNone && factor != 1) {
    result.dynamic = compute(Opcode::mul, DataType::int64,
                             {index.dynamic, value_of({constant_like(index.affine, factor)})});
  }
  return result;
}

Index StepList::sum(const Index& a, const Index& b) {
  Index result{a.affine + b.affine, a.dynamic == kNone ? b.dynamic : a.dynamic};
  if (a.dynamic != kNone && b.dynamic != kNone) {
    result.dynamic = compute(Opcode::add, DataType::int64, {a.dynamic, b.dynamic});
  }
  return result;
}

Index StepList::flatten(std::span<const Index> element, std::span<const Dim> sizes,
                        const Index& zero) {
  Index flat = zero;
  Dim stride = 1;
  for (std::size_t axis = element.size(); axis-- > 0;) {
    flat = sum(flat, scaled(element[axis], stride));
    stride = stride * sizes[axis];
  }
  return flat;
}

std::vector<bool> StepList::mark_needed(int result) const {
  std::vector<bool> is_needed(result + 1);
  is_needed[result] = true;
  for (int step = result; step >= 0; --step) {
    if (!is_needed[step]) continue;
    for (const int other : steps_[step].dependencies()) is_needed[other] = true;
  }
  return is_needed;
}

bool StepList::depends_on(int step, int other) const {
  return other <= step && mark_needed(step)[other];
}

std::vector<Instruction> StepList::needed_for(int result) const {
  const std::vector<bool> is_needed = mark_needed(result);
  std::vector<Instruction> kept;
  std::vector<int> position(result + 1);
  for (int step = 0; step <= result; ++step) {
    if (!is_needed[step]) continue;
    position[step] = static_cast<int>(kept.size());
    Instruction& copy = kept.emplace_back(steps_[step]);
    for (int& operand : copy.operands) operand = position[operand];
    if (copy.offset != kNone) copy.offset = position[copy.offset];
    if (copy.guard != kNone) copy.guard = position[copy.guard];
  }
  return kept;
}

}  // namespace tinforge
