#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/ops.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// offset + the sum over loop axes of position * stride. Strides may be zero or negative.
struct Affine {
  Dim offset;
  Shape strides;

  bool operator==(const Affine&) const = default;
};

Affine operator+(const Affine& a, const Affine& b);
Affine operator*(const Affine& a, const Dim& factor);

/// One step of a Program. Other steps are named by their position, and always come earlier.
struct Instruction {
  enum class Kind : std::uint8_t {
    constant,  ///< `value`.
    index,     ///< `affine`, as int64.
    in_range,  ///< Whether 0 <= `affine` < `limit`.
    load,  ///< The element of `input` at `affine` + `offset`; zero, unread, if `guard` is false.
    /// The element of the layer's anchor at this point of the loop, or if it has an `affine`, that
    /// element's partner (see Program::pair_distance), which it locates as a load would.
    anchor,
    compute,  ///< `opcode` on `operands`.
    reduce,   ///< `reduction` of its one operand over the row; the same all along the row.
  };
  static constexpr int kNone = -1;

  Kind kind;
  /// A 16-bit float appears only as the result or the operand of a cast or bitcast. A load widens
  /// one to float32.
  DataType type;
  std::vector<int> operands;
  Opcode opcode = Opcode::cast;
  ReduceKind reduction = ReduceKind::sum;
  Tensor value;
  Affine affine;
  Dim limit;
  int input = kNone;   ///< A position in the layer's inputs.
  int offset = kNone;  ///< An int64 step.
  int guard = kNone;   ///< A boolean step.

  /// The operands, the offset and the guard.
  std::vector<int> dependencies() const;
  bool is_partner() const { return kind == Kind::anchor && !affine.strides.empty(); }
};

struct StoredStep {
  int step;
  Affine place;
};

/// A fused layer: scalar steps for each point of a loop nest, which has one axis or more. The last
/// `row_axes` axes form the rows that reductions fold; a row may be empty. The last step is stored
/// at `store`, rounded if the output is a narrower float.
struct Program {
  Shape extents;
  int row_axes = 0;
  std::vector<Instruction> steps;
  Affine store;
  /// Whether each row stores one value, and not one at each of its points.
  bool stores_per_row = false;
  /// Steps that are stored too, each in one more of the layer's outputs.
  std::vector<StoredStep> extra_stores;
  /// Whether it ends in a quantisation to 8 bits that the user permitted, which hides small errors.
  bool may_approximate = false;

  // For an epilogue. Only Capabilities::pairs_columns gives these other values.
  /// How many of the last axes together count the anchor's columns.
  int column_axes = 1;
  /// Unless it is 0, columns form blocks of twice this, in which partners lie this far apart.
  std::int64_t pair_distance = 0;
  /// Whether only the first of two partners is stored, as in a gated MLP.
  bool stores_per_pair = false;

  int rank() const { return static_cast<int>(extents.size()); }
  bool has(Instruction::Kind kind) const;
};

/// For each step, whether its value can change along any loop axis in [first, last). A reduction
/// does not change along its row.
std::vector<bool> varies_along(const Program& program, int first, int last);

/// Whether the step is discontinuous in a float operand, as a comparison, a rounding or an index
/// is: the last bit can decide its result.
bool is_jump(const Program& program, const Instruction& step);

/// Calls `visit` on the affine of each step that has one, and on the stores'.
template <class ProgramType, class Visitor>
void each_affine(ProgramType& program, const Visitor& visit) {
  using enum Instruction::Kind;
  for (auto& step : program.steps) {
    if (step.kind == index || step.kind == in_range || step.kind == load || step.is_partner())
      visit(step.affine);
  }
  visit(program.store);
  for (auto& extra : program.extra_stores) visit(extra.place);
}

/// Axis i becomes what axis `order[i]` was.
void permute_axes(Program& program, const Axes& order);
/// Makes two axes of one, of which the second has the extent `inner`, if that divides it.
bool split_axis(Program& program, int axis, const Dim& inner);
/// Splits at most one axis, so that the last few have `count` points. Returns how many those are.
std::optional<int> split_off_last(Program& program, const Dim& count);
/// Drops axes of size 1 and joins neighbours that every affine walks as one. It never joins the
/// last `kept_apart` axes with the others, and leaves one axis at least on their side. Returns how
/// many are left there.
int merge_axes(Program& program, int kept_apart);

/// The epilogue that only stores the anchor's result, as its output's type.
Program identity_epilogue(const TensorType& anchor_type);

std::string to_string(const Program& program);

}  // namespace tinforge

#pragma GCC visibility pop
