#pragma once

#include <set>
#include <string>

#include "ir/graph.hpp"

namespace tinforge {

/// The names of the outputs whose error the guard measures. A selection, such as TopK, NMS or
/// ArgMax, turns a small error into another answer, so the floats that it reads are added to the
/// outputs and stand in for what follows it.
std::set<std::string> add_judged_outputs(Graph& graph);

}  // namespace tinforge
