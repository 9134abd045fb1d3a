#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "passes/fusion/loop_nest.hpp"

namespace tinforge {

/// The steps of a program in the making. Equal steps are made once.
class StepList {
 public:
  static constexpr int kNone = Instruction::kNone;

  const Instruction& operator[](int step) const { return steps_[step]; }
  std::size_t size() const { return steps_.size(); }

  int add(Instruction step);
  /// A 16-bit float becomes float32.
  int constant(const Tensor& value);
  int compute(Opcode opcode, DataType type, std::vector<int> operands);
  /// An op of the graph, on operands whose 16-bit floats are held as float32, as its result's are.
  int pointwise(const op::Pointwise& pointwise, DataType operand_type, std::vector<int> operands);
  int cast(int step, DataType type);
  /// A sum in a 16-bit `type` is rounded as the model says, since a later step may cancel it and
  /// leave only the rounding. Other results keep their float32 bits.
  int rounded_if_sum(int step, DataType type);
  /// The conjunction; either may be kNone, for "true".
  int both(int a, int b);
  /// The value of a boolean step, if it is a constant.
  std::optional<bool> truth_of(int step) const;

  int value_of(const Index& index);
  int is_in_range(const Index& index, const Dim& limit);
  Index scaled(const Index& index, const Dim& factor);
  Index sum(const Index& a, const Index& b);
  /// The row-major position of an element.
  Index flatten(std::span<const Index> element, std::span<const Dim> sizes, const Index& zero);

  bool depends_on(int step, int other) const;
  /// The steps that `result` needs, with it last.
  std::vector<Instruction> needed_for(int result) const;

 private:
  std::vector<bool> mark_needed(int result) const;

  std::vector<Instruction> steps_;
  std::vector<bool> holds_sum_;
  std::unordered_map<std::string, int> step_by_key_;
};

/// Equal for equal indices, and otherwise not.
void append_key(std::string& key, const Affine& affine);

}  // namespace tinforge
