#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/capabilities.hpp"
#include "passes/canonical.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class Rewriter;

/// Looks at a node of the old graph, and may build its replacement in the new one.
using Pattern = std::function<std::optional<Value>(Rewriter&, const Node&)>;

/// Copies the needed nodes of a graph in canonical form, with what a pattern replaces.
class Rewriter final : public CanonicalBuilder {
 public:
  static Graph apply(const Graph& old, const Capabilities& capabilities,
                     const Pattern& pattern = {});

  /// The new graph's value for an old one. The old nodes between it and the node that is being
  /// replaced give their sources to the replacement.
  Value mapped(Value old);
  Values mapped(const Values& old);
  /// The needed nodes that use an old value's node, once for each use.
  const std::vector<const Node*>& users(Value old) const { return users_[old.node().id]; }
  /// Outputs count too.
  int uses(Value old) const { return uses_[old.node().id]; }
  bool has_one_use(Value old) const { return uses(old) == 1; }
  const Capabilities& capabilities() const { return capabilities_; }

 private:
  Rewriter(const Graph& old, const Capabilities& capabilities);
  void copy(const Node& node, const Pattern& pattern);
  Sources sources_behind(const Node& node) const;

  const Capabilities& capabilities_;
  std::vector<int> uses_;
  std::vector<std::vector<const Node*>> users_;
  std::vector<Values> new_values_;
  std::vector<const Node*> boundary_;
};

}  // namespace tinforge

#pragma GCC visibility pop
