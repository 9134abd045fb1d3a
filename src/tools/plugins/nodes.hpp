#pragma once

#include "frontend/onnx/edit/model.hpp"

namespace tinforge {

/// Moves the nodes that these libraries run out of the standard domain, where ONNX's checker
/// refuses them. They still run as before.
void set_plugin_nodes_apart(edit::Model& model, const edit::Names& libraries);

}  // namespace tinforge
