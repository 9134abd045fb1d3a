#pragma once

#include "ir/layer.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// How many quantise steps feed no 8-bit matmul or convolution, and so are only simulated in
/// floats.
std::int64_t count_unabsorbed_pairs(const LayerGraph& graph);

/// Sets Program::may_approximate on the programs whose quantised result does feed one.
void permit_approximation(LayerGraph& graph);

/// Whether a last bit can change the program's result by more than one quantisation step.
bool has_jumps_beside_quantize(const Program& program);

/// Whether the layer only scales and quantises one tensor, and may approximate.
bool only_quantizes(const Layer& layer);

}  // namespace tinforge

#pragma GCC visibility pop
