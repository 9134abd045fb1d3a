// The arithmetic of a tensor's token axes. It only moves elements.

#include "passes/padding/token_axes.hpp"

namespace tinforge {
namespace {

std::optional<TokenAxes::Place> place_at(const Shape& shape, const Dim& stride, const Dim& size) {
  const Shape strides = dense_strides(shape);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (strides[axis] == 0) return std::nullopt;
    const std::optional<Dim> inner = exact_div(stride, strides[axis]);
    if (inner && *inner != 0 && exact_div(shape[axis], *inner * size)) return {{axis, *inner}};
  }
  return std::nullopt;
}

Dim stride_of(const TokenAxes::Place& place, const Shape& shape) {
  return place.inner * dense_strides(shape)[place.axis];
}

// A dense tensor as [outer, one count, middle, the other count, inner].
struct FiveAxes {
  Dim outer;
  Dim middle;
  Dim inner;
  bool is_sequence_first;

  FiveAxes(const TokenGrid& grid, const TokenAxes& axes, const Shape& shape) {
    const Dim all = product(shape);
    const Dim token = stride_of(axes.token, shape);
    const Dim sequence = axes.sequence ? stride_of(*axes.sequence, shape) : all;
    const std::optional<Dim> between = exact_div(sequence, token * grid.length);
    is_sequence_first = between.has_value();
    inner = is_sequence_first ? token : sequence;
    middle = between ? *between : exact_div(token, sequence * grid.sequences).value();
    outer = exact_div(all, inner * middle * grid.sequences * grid.length).value();
  }

  Value split(Builder& b, Value x, const Dim& sequences, const Dim& length) const {
    x = b.reshape(x, {outer, is_sequence_first ? sequences : length, middle,
                      is_sequence_first ? length : sequences, inner});
    return b.reshape(b.transpose(x, order()), {sequences * length, outer, middle, inner});
  }

  Value join(Builder& b, Value x, const Dim& sequences, const Dim& length,
             const Shape& shape) const {
    x = b.reshape(x, {sequences, length, outer, middle, inner});
    return b.reshape(b.transpose(x, inverse_order(order())), shape);
  }

  Axes order() const { return is_sequence_first ? Axes{1, 3, 0, 2, 4} : Axes{3, 1, 0, 2, 4}; }
};

}  // namespace

std::optional<TokenAxes> axes_at(const TokenGrid& grid, const Shape& shape,
                                 const Dim& sequence_stride, const Dim& token_stride) {
  const auto token = place_at(shape, token_stride, grid.length);
  if (!token) return std::nullopt;
  if (grid.sequences == 1) return TokenAxes{std::nullopt, *token};
  const auto sequence = place_at(shape, sequence_stride, grid.sequences);
  return sequence ? std::optional(TokenAxes{sequence, *token}) : std::nullopt;
}

std::optional<TokenAxes> reshaped(const TokenGrid& grid, const TokenAxes& axes, const Shape& from,
                                  const Shape& to) {
  if (product(from) != product(to)) return std::nullopt;
  return axes_at(grid, to, axes.sequence ? stride_of(*axes.sequence, from) : 0,
                 stride_of(axes.token, from));
}

Shape packed_shape(const TokenGrid& grid, const TokenAxes& axes, Shape shape, const Dim& tokens) {
  if (axes.sequence)
    shape[axes.sequence->axis] = exact_div(shape[axes.sequence->axis], grid.sequences).value();
  shape[axes.token.axis] = exact_div(shape[axes.token.axis], grid.length).value() * tokens;
  return shape;
}

Value tokens_first(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value x) {
  return FiveAxes(grid, axes, x.shape()).split(b, x, grid.sequences, grid.length);
}

Value from_tokens_first(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value x,
                        const Shape& shape) {
  return FiveAxes(grid, axes, shape).join(b, x, grid.sequences, grid.length, shape);
}

Value from_packed_rows(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value rows,
                       const Shape& shape) {
  return FiveAxes(grid, axes, shape)
      .join(b, rows, 1, rows.dim(0), packed_shape(grid, axes, shape, rows.dim(0)));
}

Value packed_rows(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value packed,
                  const Shape& shape, const Dim& tokens) {
  return FiveAxes(grid, axes, shape).split(b, packed, 1, tokens);
}

}  // namespace tinforge
