#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace tinforge::importer {

class Expr;
class Region;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A tensor, or a number or size that takes the type of the tensor that it meets.
/// It refers to its argument, so it is for parameters only.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const Expr& tensor) : tensor_(&tensor) {}
  Operand(const Dim& size) : size_(&size) {}
  Operand(double number) : number_(number) {}
  Operand(std::integral auto number) : integer_(static_cast<std::int64_t>(number)), whole_(true) {}
  // NOLINTEND(google-explicit-constructor)

  const Expr* tensor() const { return tensor_; }
  Expr beside(const Expr& other) const;

 private:
  const Expr* tensor_ = nullptr;
  const Dim* size_ = nullptr;
  double number_ = 0;
  std::int64_t integer_ = 0;
  bool whole_ = false;
};

/// At least one operand is a tensor.
Expr binary(Opcode opcode, Operand a, Operand b);

/// A Value with the Region that it belongs to, so that operators read as formulas. Where values of
/// nested regions meet, the result is in the innermost. Negative axes count from the end.
class Expr {
 public:
  Expr() = default;
  Expr(Region& region, Value value) : region_(&region), value_(value) {}

  explicit operator bool() const { return region_ != nullptr; }
  operator Value() const { return value_; }  // NOLINT(google-explicit-constructor)
  Value value() const { return value_; }
  Region& region() const { return *region_; }

  DataType dtype() const { return value_.dtype(); }
  const Shape& shape() const { return value_.shape(); }
  int rank() const { return value_.rank(); }
  const Dim& dim(int axis) const;
  /// The product of the sizes on the axes from `first` up to `last`, and on all axes.
  Dim count(int first, int last) const;
  Dim count() const;
  /// These return the tensor itself, or throw.
  Expr of_rank(int rank) const;
  Expr of_rank_at_least(int rank) const;
  Expr of_shape(const Shape& shape) const;

  Expr apply(Opcode opcode) const;
  Expr cast(DataType type) const;
  Expr bitcast(DataType type) const;
  /// In float32, if it is a 16-bit float.
  Expr widened() const;

  Expr reshape(const Shape& shape) const;
  Expr flat() const;
  Expr scalar() const { return reshape({}); }
  /// A scalar or vector, laid along one axis of that rank.
  Expr along(int axis, int rank) const;
  Expr with_rank(int rank) const;
  Expr unsqueeze(int axis) const;
  Expr squeeze(int axis) const;
  /// Replaces an axis by several, and several by one.
  Expr split_axis(int axis, const Shape& sizes) const;
  Expr merge_axes(int first, int count) const;
  Expr transpose(const Axes& order) const;
  Expr move_axis(int from, int to) const;
  Expr broadcast_to(const Shape& shape) const;
  /// Has runs check that the range lies inside. `step` is positive.
  Expr slice(int axis, const Dim& start, const Dim& size, std::int64_t step = 1) const;
  /// One position, without its axis.
  Expr at(int axis, const Dim& position) const;
  Expr reversed(int axis) const;
  Expr pad(int axis, const Dim& before, const Dim& after, Operand fill = 0) const;
  /// `indices` are int64, and the caller keeps them in range if the axis has any element.
  Expr take(int axis, Expr indices) const;
  /// The user's indices, made safe to take from an axis of that size.
  Expr checked(const Dim& extent) const;

  /// Reductions keep their axes, with size 1.
  Expr reduce(ReduceKind kind, const Axes& axes) const;
  Expr sum(const Axes& axes) const { return reduce(ReduceKind::sum, axes); }
  Expr max(const Axes& axes) const { return reduce(ReduceKind::max, axes); }
  Expr min(const Axes& axes) const { return reduce(ReduceKind::min, axes); }
  Expr mean(const Axes& axes) const;
  Expr running(ReduceKind kind, int axis) const;

  Expr operator-() const { return apply(Opcode::neg); }
  Expr operator~() const { return apply(Opcode::bit_not); }
  // As hidden friends, these are found only where an operand is an Expr.
  friend Expr operator+(Operand a, Operand b) { return binary(Opcode::add, a, b); }
  friend Expr operator-(Operand a, Operand b) { return binary(Opcode::sub, a, b); }
  friend Expr operator*(Operand a, Operand b) { return binary(Opcode::mul, a, b); }
  friend Expr operator/(Operand a, Operand b) { return binary(Opcode::div, a, b); }
  friend Expr operator%(Operand a, Operand b) { return binary(Opcode::rem, a, b); }
  friend Expr operator&(Operand a, Operand b) { return binary(Opcode::bit_and, a, b); }
  friend Expr operator|(Operand a, Operand b) { return binary(Opcode::bit_or, a, b); }
  friend Expr operator^(Operand a, Operand b) { return binary(Opcode::bit_xor, a, b); }
  friend Expr operator<<(Operand a, Operand b) { return binary(Opcode::shift_left, a, b); }
  friend Expr operator>>(Operand a, Operand b) { return binary(Opcode::shift_right, a, b); }
  friend Expr operator<(Operand a, Operand b) { return binary(Opcode::less, a, b); }
  friend Expr operator>(Operand a, Operand b) { return binary(Opcode::less, b, a); }
  friend Expr operator<=(Operand a, Operand b) { return binary(Opcode::less_equal, a, b); }
  friend Expr operator>=(Operand a, Operand b) { return binary(Opcode::less_equal, b, a); }

 private:
  int axis_of(int axis) const;

  Region* region_ = nullptr;
  Value value_;
};

using Exprs = std::vector<Expr>;

inline Expr equal(Operand a, Operand b) { return binary(Opcode::equal, a, b); }
inline Expr minimum(Operand a, Operand b) { return binary(Opcode::min, a, b); }
inline Expr maximum(Operand a, Operand b) { return binary(Opcode::max, a, b); }
inline Expr clamp(Expr x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Expr abs(Expr x) { return x.apply(Opcode::abs); }
inline Expr exp(Expr x) { return x.apply(Opcode::exp); }
inline Expr ln(Expr x) { return x.apply(Opcode::log); }
inline Expr sqrt(Expr x) { return x.apply(Opcode::sqrt); }
inline Expr floor(Expr x) { return x.apply(Opcode::floor); }
inline Expr ceil(Expr x) { return x.apply(Opcode::ceil); }
inline Expr tanh(Expr x) { return x.apply(Opcode::tanh); }
inline Expr sigmoid(Expr x) { return x.apply(Opcode::sigmoid); }
/// At least one of the two choices is a tensor.
Expr select(Expr condition, Operand if_true, Operand if_false);
/// A whole number as an int64 position on an axis of that size: clamped, even if it is NaN.
Expr clamped_index(Expr position, const Dim& extent);

/// Adds any op with one result.
Expr emit(const Op& operation, const Exprs& inputs);
Expr matmul(Expr a, Expr b);
Expr concat(const Exprs& parts, int axis);
/// Joins along a new axis.
Expr stack(Exprs parts, int axis);

/// An axis in [-rank, rank), as one in [0, rank).
int normal_axis(std::int64_t axis, int rank);
/// The same for a list, in which none may repeat.
Axes normal_axes(const Ints& axes, int rank);
Axes axes_between(int first, int last);

}  // namespace tinforge::importer
