#pragma once

#include <map>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

/// Upper bounds for sizes that depend on data. Tinforge needs none, but other runtimes do.
namespace tinforge::edit {

/// The computed tensors that give a Range, Pad, Resize, Tile or Expand a size which the model does
/// not declare, unless a Min makes them. It needs sorted nodes.
Names unbounded_sizes(const Graph& graph);

/// Puts a Min before each named tensor, and with the bound of "" before the other unbounded ones.
/// Throws InputError for a tensor that no node computes, or whose type is unknown.
void bound_sizes(Model& model, std::map<std::string, std::int64_t> bounds);

}  // namespace tinforge::edit

#pragma GCC visibility pop
