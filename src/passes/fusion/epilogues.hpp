#pragma once

#include <optional>
#include <vector>

#include "ir/layer.hpp"

// What the passes that join layers share.
namespace tinforge {

bool can_be_epilogue(const Layer& layer);
/// The program with loops that walk the anchor's result in order, and `input` as the anchor step.
std::optional<Program> as_epilogue(Program program, int input, const Shape& result);
/// Whether its first store fills the first output, in the order of its loops.
bool fills_output_in_order(const Layer& layer);
/// Whether it has steps that a GPU approximates beside a 16-bit result.
bool has_functions(const Program& program);
/// Whether it is a matmul or convolution on 16 bits that no library serves better, whatever its
/// epilogue.
bool has_own_half_kernel(const Layer& layer);

void erase_layers(LayerGraph& graph, const std::vector<bool>& is_absorbed);

}  // namespace tinforge
