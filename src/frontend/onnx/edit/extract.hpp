#pragma once

#include <set>

#include "frontend/onnx/edit/graph.hpp"

#pragma GCC visibility push(default)

/// Giving a model other inputs and outputs. Where types matter, call `infer_shapes` first.
namespace tinforge::edit {

/// Throws InputError, with names that are alike, unless the graph has such a tensor.
void require_tensor(const NameSet& defined, const std::string& name);

/// What "mark all" stands for: the tensors that nodes compute, in their order, and the outputs.
Names computed_tensors(const Graph& graph);
/// Makes these the only outputs. Nodes that are no longer needed stay.
void set_outputs(Graph& graph, const Names& names);

/// Keeps what lies between the tensors. Inputs of the graph that it needs as well are added after
/// `inputs`. What a declaration leaves open is taken from the graph.
void extract(Graph& graph, std::vector<Declaration> inputs, std::vector<Declaration> outputs);

/// The nodes at these positions, with the constant nodes that they read. What else they read
/// becomes an input, and what they give to the rest of the graph an output.
Graph subgraph_of(const Graph& graph, const std::set<std::size_t>& nodes);
/// The positions of the nodes that a layer's `sources` name. Other names are skipped.
std::set<std::size_t> find_nodes(const Graph& graph, const Names& labels);

/// Declares each input and output that `values` has with that type and shape.
void declare_like(Graph& graph, const TensorMap& values);
/// Turns those inputs into initializers.
void freeze_inputs(Graph& graph, const TensorMap& values);

}  // namespace tinforge::edit

#pragma GCC visibility pop
