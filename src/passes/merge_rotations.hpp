#pragma once

#include "ir/capabilities.hpp"
#include "ir/graph.hpp"

namespace tinforge {

/// Where heads of one matmul's result, such as the queries and the keys, each go through the same
/// formula that mixes a head's columns, all its heads become slices of one value. That can then be
/// the matmul's epilogue.
Graph merge_rotations(Graph graph, const Capabilities& capabilities);

}  // namespace tinforge
