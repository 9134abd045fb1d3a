#pragma once

#include <string>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

/// A graph's inputs, outputs and nodes as JSON, for people to edit.
namespace tinforge {

std::string outline_of(const edit::Model& model);
/// Edits the nodes that the file lists by id, drops the others, adds those without an id, and then
/// cleans up and sorts. Throws FileError, naming the place.
void apply_outline(edit::Model& model, const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
