#pragma once

#include <optional>

#include "ir/layer.hpp"
#include "passes/diagonals.hpp"

namespace tinforge {

/// A constant of two axes that is the same for every other position of a mask.
struct MaskTable {
  int buffer;
  MatrixLayout layout;

  auto operator<=>(const MaskTable&) const = default;
};

/// What the step loads, if that is such a table along the mask's last two loops.
std::optional<MaskTable> table_of(const Layer& layer, const Instruction& step);

}  // namespace tinforge
