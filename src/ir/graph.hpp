#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/check.hpp"
#include "ir/ops.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Node;

/// One result of a node. Valid as long as the node's graph.
class Value {
 public:
  Value() = default;
  Value(const Node* node, int index) : node_(node), index_(index) {}

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;

  const Node& node() const { return *node_; }
  int index() const { return index_; }
  const TensorType& type() const;
  DataType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Dim& dim(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }

  /// The producing op, if it is a `Kind`.
  template <class Kind>
  const Kind* as() const;
  /// An input of the producing node.
  Value input(int position) const;

 private:
  const Node* node_ = nullptr;
  int index_ = 0;
};

using Values = std::vector<Value>;
/// Names of the user's nodes that something was made from.
using Sources = std::vector<std::string>;

struct Node {
  int id;  ///< Its position in the graph.
  Op op;
  Values inputs;
  std::vector<TensorType> outputs;
  Sources sources;
  /// Computable from constants alone, without growing much larger than they are.
  bool is_foldable;

  Value output(int index = 0) const { return {this, index}; }
  bool has_bias() const { return is_matmul_or_conv(op) && inputs.size() > operand::kBias; }
};

struct Port {
  std::string name;
  Value value;
};

/// Nodes in an order that can run. Only a Builder makes one, so every graph is well typed.
struct Graph {
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Check> checks;
  /// Whether sizes that meet in a broadcast were taken to be equal; see AssumptionFailed.
  bool assumes_equal_sizes = false;
};

/// For each node, how many uses its results have in nodes that are needed, or as outputs. A host
/// step that may define sizes counts one more.
std::vector<int> count_uses(const Graph& graph);

/// Appends the names that `sources` does not have yet.
void merge_sources(Sources& sources, const Sources& more);

inline const TensorType& Value::type() const { return node_->outputs[index_]; }
inline Value Value::input(int position) const { return node_->inputs.at(position); }
template <class Kind>
const Kind* Value::as() const {
  return std::get_if<Kind>(&node_->op);
}

}  // namespace tinforge

#pragma GCC visibility pop
