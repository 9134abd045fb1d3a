#pragma once

#include <span>

#include "runtime/executable.hpp"

namespace tinforge {

/// Gives each constant a recipe that refers to the model's `weights` and holds no copy of them. If
/// that would leave too much to hold, or a layer runs code from outside, it drops all recipes.
/// Returns whether the routines can be stored.
bool refer_to_weights(std::vector<Executable::Routine>& routines, std::span<const Tensor> weights);

void drop_recipes(std::vector<Executable::Routine>& routines);

}  // namespace tinforge
