#pragma once

#include <string>
#include <vector>

#include "tools/locate/layer_errors.hpp"

namespace tinforge {

/// What a layer's output may stand for. Only the last of the layers that fill a buffer has any.
struct LayerCandidates {
  /// The model's output that it is, if any.
  std::string output;
  /// Results of its nodes that other nodes read, and those that none do; the latest first.
  std::vector<std::string> leaving;
  std::vector<std::string> inner;
  bool is_last_writer = true;
};

/// Relates a plan's layers to the model's nodes, and to the tensors that `reference` has.
struct LayerMap {
  LayerMap(const Plan& plan, const edit::Graph& graph, const TensorMap& reference);

  std::vector<LayerError> layers;
  std::vector<LayerCandidates> candidates;
};

}  // namespace tinforge
