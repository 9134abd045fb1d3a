#pragma once

#include "backends/tactic.hpp"

namespace tinforge {

/// Runs a layer that is a program alone, on host memory.
void interpret(const Layer& layer, const Sizes& sizes, const LaunchArgs& args);

}  // namespace tinforge
