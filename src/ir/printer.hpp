#pragma once

#include <string>
#include <string_view>

#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The op's name; for a Pointwise, its opcode's.
std::string_view name_of(const Op& operation);
/// "float32[batch,3]".
std::string to_string(const TensorType& type);
/// The name and attributes, leaving out those that the result's type shows.
std::string to_string(const Op& operation);
/// A line for each node that is needed: "%2 = add(%0, %1) : float32[3]".
std::string to_string(const Graph& graph);
/// "node 'a'", or "nodes 'a', 'b' and 5 more".
std::string describe_sources(const Sources& sources);

}  // namespace tinforge

#pragma GCC visibility pop
