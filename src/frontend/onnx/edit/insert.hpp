#pragma once

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

namespace tinforge::edit {

/// Adds a node in place of those that write its outputs. If it also reads an output, it comes after
/// that tensor instead, and its result, under a new name, goes wherever the tensor went.
void insert_node(Model& model, Node node);

/// After an edit, replaces the declared types and shapes that inference contradicts.
void correct_declarations(Model& model);

/// Gives inputs other shapes, and drops the declared shapes that may no longer hold.
void override_input_shapes(Graph& graph, const std::map<std::string, Dimensions>& shapes);
/// Gives each output that has no shape the rank that it has in `before`.
void restore_output_ranks(Graph& graph, const std::vector<Declaration>& before);

}  // namespace tinforge::edit

#pragma GCC visibility pop
