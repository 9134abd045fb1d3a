#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace tinforge {

/// For each node, whether it ends a long run of arithmetic that its readers would repeat: they
/// broadcast it, or gather whole rows by it. `users` lists each node's needed readers.
std::vector<bool> find_loop_invariants(const Graph& graph,
                                       const std::vector<std::vector<const Node*>>& users);

}  // namespace tinforge
