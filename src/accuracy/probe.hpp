#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "ir/graph.hpp"

namespace tinforge {

/// An int64 vector of all selections' results, in the order in which a run makes them. It is an
/// output of a graph that records, and the last input of one that replays.
inline constexpr const char* kTapeName = "\nselections";
/// Follows the name of a node whose result is judged because a selection reads it.
inline constexpr const char* kBeforeSelection = " (before a selection)";

enum class TapeMode : std::uint8_t { record, replay };

/// Edits a graph for the guard, and returns the names of the outputs whose error counts: all
/// floats. The floats that selections read become outputs too. If it has selections it gets a tape,
/// so that a run in lower precision can follow those of float32, and what comes after them can be
/// compared.
std::set<std::string> make_probe(Graph& graph, TapeMode mode);

}  // namespace tinforge
