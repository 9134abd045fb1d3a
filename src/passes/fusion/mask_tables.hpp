#pragma once

#include <optional>

#include "ir/layer.hpp"

namespace tinforge {

/// A constant of two axes that is the same for every other position of a mask.
struct MaskTable {
  int buffer;
  std::int64_t offset;
  /// Those of a query and a key.
  Ints extents;
  Ints strides;

  auto operator<=>(const MaskTable&) const = default;
};

/// What the step loads, if that is such a table along the mask's last two loops.
std::optional<MaskTable> table_of(const Layer& layer, const Instruction& step);

/// The table's elements by query - key + keys - 1, if they depend on nothing else.
std::optional<Tensor> diagonals_of(const LayerGraph& graph, const MaskTable& table);

}  // namespace tinforge
