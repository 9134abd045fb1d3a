#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "ir/program.hpp"

namespace tinforge {

/// An int64 tensor as a function of the position along each of its axes, if it is plainly affine,
/// as ranges and grids are. An axis of size 1 gets the stride 0.
std::optional<Affine> affine_of(Value indices);

}  // namespace tinforge
