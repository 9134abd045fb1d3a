#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace tinforge {

/// Where the elements of a chain of views lie in the dense tensor under it.
struct View {
  struct Factor {
    Dim size;
    Dim stride;

    bool operator==(const Factor&) const = default;
  };

  Value base;
  Dim offset;
  /// Each axis as a nest of strided walks, the outermost first. One of size 1 has none.
  std::vector<std::vector<Factor>> axes;
  /// How many views lie between the base and the value.
  int depth = 0;

  /// One stride for each axis, if that is enough. An axis of size 1 gets 0.
  std::optional<Shape> strides() const;
};

/// Looks through the views that `may_enter` accepts, as far as strides can describe them.
View view_of(Value value, const std::function<bool(const Node&)>& may_enter = {});

/// The positions in `strides` from the outermost to the innermost, if walking `sizes` in that order
/// visits 0, 1, 2 and so on.
std::optional<Axes> dense_order(const Shape& sizes, const Shape& strides);

}  // namespace tinforge
