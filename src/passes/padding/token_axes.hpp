#pragma once

#include <optional>

#include "ir/builder.hpp"

namespace tinforge {

/// A batch of padded sequences.
struct TokenGrid {
  Dim sequences;
  Dim length;
};

/// Where a tensor counts sequences and their tokens. Either count may be one factor of an axis, as
/// in [sequences * length, hidden] or [length, sequences * heads, size].
struct TokenAxes {
  struct Place {
    int axis;
    Dim inner;  ///< The product of the factors after it on that axis.
    bool operator==(const Place&) const = default;
  };

  std::optional<Place> sequence;  ///< Absent if there is only one.
  Place token;

  bool operator==(const TokenAxes&) const = default;
  bool holds(int axis) const { return axis == token.axis || (sequence && axis == sequence->axis); }
  TokenAxes moved(const auto& new_axis) const {
    TokenAxes result = *this;
    if (result.sequence) result.sequence->axis = new_axis(result.sequence->axis);
    result.token.axis = new_axis(token.axis);
    return result;
  }
};

/// The places of the counts whose steps are so many elements of a dense tensor, if each lies within
/// one axis.
std::optional<TokenAxes> axes_at(const TokenGrid& grid, const Shape& shape,
                                 const Dim& sequence_stride, const Dim& token_stride);
std::optional<TokenAxes> reshaped(const TokenGrid& grid, const TokenAxes& axes, const Shape& from,
                                  const Shape& to);
/// The shape with one sequence of `tokens`.
Shape packed_shape(const TokenGrid& grid, const TokenAxes& axes, Shape shape, const Dim& tokens);

/// As [sequences * length, the rest in three axes], and back to `shape`.
Value tokens_first(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value x);
Value from_tokens_first(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value x,
                        const Shape& shape);
/// The same way back for packed rows [tokens, ...], where `shape` is still the padded one.
Value from_packed_rows(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value rows,
                       const Shape& shape);
/// The inverse of that.
Value packed_rows(Builder& b, const TokenGrid& grid, const TokenAxes& axes, Value packed,
                  const Shape& shape, const Dim& tokens);

}  // namespace tinforge
