#pragma once

#include <optional>
#include <vector>

#include "ir/layer.hpp"

// What the passes that join layers share.
namespace tinforge {

bool can_be_epilogue(const Layer& layer);
/// The program with loops that walk the anchor's result in order, and `input` as the anchor step.
std::optional<Program> as_epilogue(Program program, int input, const Shape& result);

void erase_layers(LayerGraph& graph, const std::vector<bool>& is_absorbed);

}  // namespace tinforge
