#pragma once

#include <functional>
#include <optional>

#include "frontend/onnx/edit/model.hpp"
#include "tools/session/session.hpp"

#pragma GCC visibility push(default)

/// Searches for the nodes that must stay in a wider type.
namespace tinforge {

/// Whether an engine with those nodes widened is good.
using PrecisionTrial = std::function<bool(const edit::Names& widened)>;

/// The nodes that compute at run time, in the order in which they can run.
edit::Names computing_nodes(edit::Graph graph);

/// `options` with those nodes in that type, and with no guard to widen others.
SessionOptions with_widened(SessionOptions options, const edit::Names& nodes, DataType type);

/// The fewest nodes from the start of `nodes` that are enough. Nothing if not even all are.
std::optional<edit::Names> find_shortest_prefix(const edit::Names& nodes,
                                                const PrecisionTrial& is_good);
/// Takes `step` more nodes from the start of `nodes` in each round.
std::optional<edit::Names> widen_in_steps(const edit::Names& nodes, std::size_t step,
                                          const PrecisionTrial& is_good);

/// The nodes whose results have an error, first those where it grew most over the previous one's.
edit::Names rank_by_error_growth(edit::Graph graph,
                                 const std::map<std::string, double>& error_by_tensor);

}  // namespace tinforge

#pragma GCC visibility pop
