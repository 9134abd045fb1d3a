#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

/// Walking and tidying a graph.
namespace tinforge::edit {

using NameSet = std::unordered_set<std::string>;
using Renaming = std::unordered_map<std::string, std::string>;

/// Visits a graph after its subgraphs.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);

/// Every tensor that a node reads, through its subgraphs too, once each.
Names names_read(const Node& node);
Names names_of(const std::vector<Declaration>& declarations);
/// The inputs that have no initializer.
std::vector<Declaration> true_inputs(const Graph& graph);
/// The graph's own inputs, initializers and results of nodes.
NameSet names_defined(const Graph& graph);
/// For each tensor that a node writes, the node's position.
std::unordered_map<std::string, std::size_t> producers_in(const Graph& graph);
/// The tensors that depend on no input.
NameSet constant_names(const Graph& graph);

/// What a graph says of its own tensors.
class Declarations {
 public:
  explicit Declarations(const Graph& graph);
  /// With no type if the graph says nothing.
  Declaration operator[](const std::string& name) const;

 private:
  std::unordered_map<std::string, Declaration> by_name_;
};

/// Makes names that no tensor or node of a graph or its subgraphs has.
class NameSource {
 public:
  explicit NameSource(const Graph& graph) { add(graph); }
  std::string fresh(const std::string& wanted);
  /// Whether several graphs define that name.
  bool is_shared(const std::string& name) const {
    return uses_.contains(name) && uses_.at(name) > 1;
  }

 private:
  void add(const Graph& graph);

  std::unordered_map<std::string, int> uses_;
};

/// Renames tensors wherever the node reads them, in its subgraphs too.
void rename_reads(Node& node, const Renaming& renaming);

/// Puts each node after those that it reads, and otherwise keeps their order. Throws ModelError for
/// a cycle.
void sort_nodes(Graph& graph);
/// For each node, whether the outputs depend on it. It looks no further back than `stops`.
std::vector<bool> find_needed(const Graph& graph, const NameSet& stops = {});
/// Removes the nodes, initializers and declarations that the outputs do not need, in subgraphs too.
/// True inputs stay.
void remove_unused(Graph& graph);
/// Drops the declared shapes of those nodes' results, in subgraphs too.
void forget_shapes(Graph& graph, const std::function<bool(const Node&)>& is_chosen);
/// Throws ModelError if a tensor is read that nothing defines, or is defined twice.
void require_connected(const Graph& graph);

}  // namespace tinforge::edit

#pragma GCC visibility pop
