#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace tinforge {

/// Finds a graph's selections: the nodes that turn a small error into another answer, as TopK, NMS,
/// NonZero, ArgMax and Ceil do, and those that draw random numbers. A value is inexact if lower
/// precision can change it, given float32's selections.
class Selections {
 public:
  /// `inexact_inputs` has one for each input, or none.
  explicit Selections(const Graph& graph, const std::vector<bool>& inexact_inputs = {});

  bool is_selection(const Node& node) const { return facts_[node.id].is_selection; }
  /// For an If or a Loop that is no selection as a whole, but has some inside.
  bool has_some_inside(const Node& node) const { return facts_[node.id].has_some_inside; }
  bool has_any() const { return has_any_; }
  /// Those of one of the node's subgraphs.
  Selections inside(const Node& node, const Graph& subgraph) const;

  /// The inexact floats that a selection reads, or that its integer operands are made from.
  Values floats_read_by(const Node& node) const;
  /// `x` if it is an inexact float, and otherwise the nearest that it is made from.
  Values floats_behind(Value x) const;

 private:
  struct Facts {
    bool is_inexact = false;
    bool is_selection = false;
    bool has_some_inside = false;
    /// It is on its way to becoming quantised values, whose rounding is part of the error.
    bool is_being_quantized = false;
    /// It does more than choose between floats, as the comparison in a LeakyRelu does.
    bool decides = false;
  };

  void note_uses(const Graph& graph);
  void note_control_flow(const Node& node);
  bool selects(const Node& node) const;
  bool is_inexact(Value x) const { return facts_[x.node().id].is_inexact; }

  std::vector<Facts> facts_;
  bool has_any_ = false;
  bool has_matmuls_ = false;
};

}  // namespace tinforge
