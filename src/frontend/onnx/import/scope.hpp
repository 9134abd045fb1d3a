#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "frontend/onnx/import/call.hpp"
#include "frontend/onnx/import/model_index.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {

/// What all scopes of one import share.
struct Session {
  Session(ModelIndex& imported, const ImportOptions& options);

  /// A plugin's op takes the place of a function or an operator of its name.
  bool is_external(const edit::Node& node) const;

  ModelIndex& index;
  const ExternalOps* external_ops;
  bool exact_reshapes;
  /// Loops are unrolled, or imported again with looser shapes; nested, that multiplies.
  std::int64_t steps_left;
};

/// Imports the nodes of one graph or function body, and knows what its names stand for.
class Scope {
 public:
  /// The main graph.
  Scope(Session& session, Region& region);
  /// A subgraph, which sees the names around it. `trips` are as for Call::run.
  Scope(const Scope& outer, const edit::Graph& graph, Region& region, const Exprs& trips = {});

  /// Call it before `run`. The name must outlive the scope.
  void replace_initializer(std::string_view name, Item item) { items_[name] = std::move(item); }
  /// Goes on past nodes that it cannot import, adds their causes to `blocked`, and throws that.
  Items run(const Items& inputs, Blocked blocked = {});

  Region& region() const { return region_; }
  ModelIndex& index() const { return session_.index; }
  std::int64_t opset() const { return opset_; }
  bool exact_reshapes() const { return session_.exact_reshapes; }
  const Exprs& trips() const { return trips_; }
  /// An attribute of the function call that this scope is in, or null.
  const edit::Attribute* argument(std::string_view name) const;

 private:
  Item lookup(std::string_view name) const;
  bool is_blocked(std::string_view name) const;
  void import_node(const edit::Node& node, const std::string& name);
  Items call_function(const edit::Function& function, Call& call, const std::string& name) const;
  /// Names what is unsupported in a node that cannot be reached, without importing it.
  void survey(const edit::Node& node, const std::string& name, int depth, Blocked& blocked) const;

  Session& session_;
  Region& region_;
  const edit::Graph& graph_;
  const Scope* outer_ = nullptr;
  std::int64_t opset_;
  int depth_ = 0;
  Exprs trips_;
  /// Set inside a function.
  const edit::Function* function_ = nullptr;
  const Call* caller_ = nullptr;
  std::string prefix_;
  std::unordered_map<std::string_view, Item> items_;
};

}  // namespace tinforge::importer
