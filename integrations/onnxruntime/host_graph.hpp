// ONNX Runtime's graph, read back into ONNX's own form.
#pragma once

#include <onnx/onnx_pb.h>

#include <cstddef>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ort.hpp"
#include "tinforge/tensor.hpp"

namespace tinforge::ort {

/// Positions in HostGraph::nodes, ascending.
using Group = std::vector<std::size_t>;

/// Some of a graph's nodes as a model. Its large weights are views of the host's memory.
struct Part {
  onnx::ModelProto model;
  TensorMap external_data;
};

struct HostNode {
  const OrtNode* handle = nullptr;
  onnx::NodeProto proto;
  /// Its inputs, and what its subgraphs read from outside.
  std::vector<std::string> reads;
  /// Of its subgraphs.
  TensorMap external_data;
  /// Why Tinforge leaves it. Empty if it does not.
  std::string refusal;
};

/// It is valid during the call that was given the graph.
class HostGraph {
 public:
  explicit HostGraph(Ort::ConstGraph graph);
  /// Only the node that holds `subgraph`.
  static HostGraph around(Ort::ConstGraph subgraph);

  /// What the group reads becomes a weight or an input, and what others read of it an output.
  Part part_of(const Group& group) const;

  /// In topological order.
  std::vector<HostNode> nodes;

 private:
  struct Constant {
    onnx::TensorProto proto;
    TensorMap external_data;
  };

  HostGraph(Ort::ConstGraph graph, const std::vector<Ort::ConstNode>& handles,
            const std::vector<Ort::ConstValueInfo>& outputs);
  void add_node(Ort::ConstNode handle);
  void describe_node(Ort::ConstNode node, onnx::NodeProto& proto, TensorMap& external_data);
  void describe_subgraph(Ort::ConstGraph graph, onnx::GraphProto& proto, TensorMap& external_data);
  void describe_weight(Ort::ConstValueInfo value, onnx::TensorProto& proto,
                       TensorMap& external_data);

  onnx::ModelProto header_;
  /// Only a tensor has a type here.
  std::unordered_map<std::string, onnx::ValueInfoProto> values_;
  std::unordered_map<std::string, Constant> constants_;
  std::unordered_map<std::string, Group> readers_;
  std::unordered_set<std::string> outputs_;
  std::unordered_set<std::string> domains_{"", "ai.onnx"};
  int locations_ = 0;
};

}  // namespace tinforge::ort
