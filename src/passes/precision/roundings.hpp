#pragma once

#include "ir/layer.hpp"

namespace tinforge {

/// How many roundings to 8-bit codes no product or convolution of codes reads.
std::int64_t count_unabsorbed_pairs(const LayerGraph& graph);

/// Sets Program::may_approximate where such a layer does read them.
void permit_approximation(LayerGraph& graph);

/// Whether a last bit can change the program's result by more than one 8-bit code.
bool has_jumps_beside_codes(const Program& program);

/// Whether the layer only scales one tensor and rounds it, and may approximate.
bool only_rounds(const Layer& layer);

}  // namespace tinforge
