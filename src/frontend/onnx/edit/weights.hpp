#pragma once

#include "frontend/onnx/edit/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge::edit {

struct SparsityFinding {
  std::string weight;
  bool is_sparse;
};

/// The weights of convolutions and matmuls whose summed axis divides into fours, and whether each
/// four has at least two zeros.
std::vector<SparsityFinding> check_sparsity(const Model& model);
/// Zeroes the two smallest of each such four. Returns the weights' names.
Names prune_weights(Model& model);

/// Empties the weights of convolutions, matmuls and custom ops, and large tables, and marks them
/// as TensorRT does. Returns their names.
Names strip_weights(Model& model, const NameSet& excluded);
/// Fills the marked weights with random numbers. Returns their names.
Names reconstruct_weights(Model& model);

}  // namespace tinforge::edit

#pragma GCC visibility pop
