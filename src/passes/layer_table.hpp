#pragma once

#include <map>

#include "passes/pipeline.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A LayerGraph in the making, and which of its buffers holds each stored value of a Graph.
class LayerTable {
 public:
  LayerTable(const Graph& graph, const PassOptions& options);

  /// Made at first use. With passes on, a foldable value is computed, and its buffer holds it.
  int buffer_of(Value value);
  Operand operand_of(Value value);
  /// The whole of a buffer.
  Operand operand_of(int buffer) const;
  int add_buffer(const TensorType& type);

  /// The node as an anchor.
  Layer layer_of(const Node& node, std::vector<Operand> inputs);
  /// Makes `holder`, whose elements are those of output `port`, that output. Where its buffer has
  /// another duty, this returns a layer that copies it.
  std::optional<Layer> publish(int port, Value holder);

  LayerGraph result;

 private:
  const Graph& graph_;
  const PassOptions& options_;
  std::map<std::pair<int, int>, int> buffer_by_value_;
};

/// A program that copies one dense operand to another, converting between float types.
Layer copy_layer(const Operand& source, const Operand& target, Sources sources);

/// One layer for each node that is needed.
LayerGraph lower_plainly(const Graph& graph, const PassOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
