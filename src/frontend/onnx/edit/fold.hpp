#pragma once

#include <functional>
#include <optional>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

namespace tinforge::edit {

struct FoldOptions {
  /// Runs a model that has no inputs. An Error from it leaves the node as it is.
  std::function<TensorMap(const Model& model)> evaluate;
  /// By default, until nothing changes.
  std::optional<int> passes;
  bool folds_shapes = true;
  /// Otherwise the shapes are those that the model declares.
  bool infers_shapes = true;
  /// Nodes with a larger result stay.
  std::uint64_t largest_result = std::uint64_t{1} << 31;
};

/// Replaces nodes with constant results by initializers, and each If on a constant by its branch.
/// Quantisation, loops and random numbers stay. Returns the number of nodes, in subgraphs too, at
/// the start and after each pass.
std::vector<std::int64_t> fold_constants(Model& model, const FoldOptions& options);

/// Turns the Constant nodes that hold a tensor into initializers, unless they are outputs.
void lift_constant_nodes(Graph& graph);

/// Whether it may, or a node in its subgraphs.
bool draws_random_numbers(const Node& node);

}  // namespace tinforge::edit

#pragma GCC visibility pop
