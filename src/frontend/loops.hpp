#pragma once

#include <functional>

#include "frontend/region.hpp"

namespace tinforge::importer {

/// What one trip through a loop gives.
struct Trip {
  Exprs state;
  Exprs rows;
  Expr proceeds;  ///< A boolean scalar; if it is empty, the loop goes on.
};

/// Builds a trip from its number, an int64 scalar. It is called more than once, and builds in the
/// region of `index`.
using LoopBody = std::function<Trip(Expr index, const Exprs& state)>;

/// The last state, then each row stacked along a new first axis. The state's sizes may change from
/// trip to trip; if a rank does, it throws UnsupportedError.
Exprs loop(Expr most_trips, Expr starts, const Exprs& state, const LoopBody& body);

/// The same for a known number of trips and a state of constant shape. It unrolls short loops.
Exprs repeat(Region& region, const Dim& trips, const Exprs& state, const LoopBody& body);
bool is_unrolled(const Dim& trips);

inline constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max();

}  // namespace tinforge::importer
