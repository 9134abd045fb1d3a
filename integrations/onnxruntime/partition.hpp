#pragma once

#include <vector>

#include "host_graph.hpp"
#include "tinforge/options.hpp"

namespace tinforge::ort {

/// Groups that Tinforge can each compile, and that no path leaves and enters again. It notes why
/// it leaves each other node.
std::vector<Group> partition(HostGraph& graph, const EngineOptions& options);

/// Whether Tinforge supports the node that holds `subgraph`, with all that it holds.
bool supports_parent_of(Ort::ConstGraph subgraph, const EngineOptions& options);

}  // namespace tinforge::ort
