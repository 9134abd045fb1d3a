#pragma once

#include "ir/layer.hpp"

namespace tinforge {

/// Replaces the host step that reads `symbol`, if there is one, by an input of each layer that
/// needs it (see DeviceSize). Returns false, and leaves a graph that must not run, if a layer
/// cannot.
bool keep_size_on_device(LayerGraph& graph, const std::string& symbol);

}  // namespace tinforge
