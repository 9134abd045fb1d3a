#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.hpp"

namespace tinforge {

/// Where a node's value comes from: as fusion finds best, from memory, or from each of its readers.
enum class Placement : std::uint8_t { usual, stored, recomputed };

/// For each node, on a back end that interprets programs. `users` lists each one's needed readers.
std::vector<Placement> place_for_interpreter(const Graph& graph,
                                             const std::vector<std::vector<const Node*>>& users);

}  // namespace tinforge
