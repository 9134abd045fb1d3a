// Weight transposition: stores a matmul's constant right operand K-major, as [n,k], and gives the
// layer the matching strides. It assumes nothing of values.

#include <algorithm>
#include <map>

#include "ir/builder.hpp"
#include "ir/recipe.hpp"
#include "passes/storage.hpp"

namespace tinforge {

void transpose_weights(LayerGraph& graph) {
  std::vector<int> readers = count_readers(graph);
  std::map<int, int> twins;
  for (Layer& layer : graph.layers) {
    if (!layer.as<op::MatMul>()) continue;
    Operand& weights = layer.inputs[1];
    const int rank = static_cast<int>(weights.shape.size());
    if (!weights.is_constant || !weights.is_dense() || weights.strides[rank - 2] == 1 ||
        graph.buffers[weights.buffer].type.shape != weights.shape) {
      continue;
    }
    Axes order = identity_order(rank);
    std::swap(order[rank - 2], order[rank - 1]);
    const auto [twin, is_new] =
        twins.try_emplace(weights.buffer, static_cast<int>(graph.buffers.size()));
    if (is_new) {
      graph.buffers.push_back(constant_buffer(
          derive(op::Transpose{order}, {graph.buffers[weights.buffer].constant()})));
    }
    if (--readers[weights.buffer] == 0) graph.buffers[weights.buffer].value = {};
    weights.buffer = twin->second;
    weights.strides[rank - 1] = weights.shape[rank - 2];
    weights.strides[rank - 2] = 1;
  }
}

}  // namespace tinforge
