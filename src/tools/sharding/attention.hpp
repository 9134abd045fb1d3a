#pragma once

#include <string>
#include <vector>

#include "frontend/onnx/edit/model.hpp"

namespace tinforge {

/// A matmul, a softmax and a matmul, with any scales, masks and casts between them; or one
/// Attention node.
struct AttentionLayer {
  /// The positions of the node that reads the queries and keys, and of the one that reads values.
  std::size_t scores;
  std::size_t result;
  std::string queries;
  std::string keys;
  std::string values;
};

/// Those of the main graph, in its order.
std::vector<AttentionLayer> find_attention(const edit::Graph& graph);

}  // namespace tinforge
