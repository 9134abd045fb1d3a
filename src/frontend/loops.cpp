#include "frontend/loops.hpp"

#include "base/error.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"

namespace tinforge::importer {
namespace {

constexpr std::int64_t kMostTripsUnrolled = 16;

// The carried sizes that are known to change, as (value, axis).
using Varying = std::set<std::pair<std::size_t, int>>;

bool is_true(Expr condition) { return !condition || known_sizes(condition) == Shape{1}; }

TensorType loosened(Expr initial, std::size_t value, const Varying& varying, Region& region) {
  TensorType type = initial.value().type();
  for (int axis = 0; axis < initial.rank(); ++axis) {
    if (varying.contains({value, axis})) type.shape[axis] = region.fresh_symbol();
  }
  return type;
}

// Returns whether it found any that were not known.
bool find_varying(const Exprs& before, const Exprs& after, Varying& varying) {
  const std::size_t known = varying.size();
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (before[i].rank() != after.at(i).rank() || before[i].dtype() != after[i].dtype()) {
      fail<UnsupportedError>("a carried value changes from {} to {}",
                             to_string(before[i].value().type()),
                             to_string(after[i].value().type()));
    }
    for (int axis = 0; axis < before[i].rank(); ++axis) {
      if (before[i].dim(axis) != after[i].dim(axis)) varying.emplace(i, axis);
    }
  }
  return varying.size() > known;
}

Dim trip_count(Region& outer, Expr most_trips, Expr starts, const Trip& trip) {
  const auto most = known_sizes(most_trips);
  const bool is_counted = most && is_true(starts) && is_true(trip.proceeds);
  return is_counted ? max(most->at(0), 0) : outer.fresh_symbol();
}

Exprs unrolled(Region& region, std::int64_t trips, Exprs state, const LoopBody& body) {
  std::vector<Exprs> rows;
  for (std::int64_t index = 0; index < trips; ++index) {
    const Trip trip = body(region.size(index), state);
    state = trip.state;
    rows.resize(trip.rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(trip.rows[i]);
  }
  for (const Exprs& parts : rows) state.push_back(stack(parts, 0));
  return state;
}

}  // namespace

Exprs loop(Expr most_trips, Expr starts, const Exprs& state, const LoopBody& body) {
  Region& outer = most_trips.region();
  for (Varying varying;;) {
    Region inner(&outer);
    const Expr index = inner.wrap(inner.input("trip", {DataType::int64, {}}));
    Exprs carried;
    for (std::size_t i = 0; i < state.size(); ++i) {
      const TensorType type = loosened(state[i], i, varying, inner);
      carried.push_back(inner.wrap(inner.input(fmt::format("carried{}", i), type)));
    }
    const Trip trip = body(index, carried);
    if (find_varying(carried, trip.state, varying)) continue;

    op::Loop node{.carried = static_cast<int>(state.size())};
    Values inputs{most_trips, outer.local(starts)};
    for (std::size_t i = 0; i < state.size(); ++i) {
      inputs.push_back(outer.local(state[i]));
      node.results.push_back(loosened(state[i], i, varying, outer));
    }
    const Dim trips = trip_count(outer, most_trips, starts, trip);
    for (const Expr& row : trip.rows) {
      TensorType& type = node.results.emplace_back(row.dtype(), Shape{trips});
      for (const Dim& size : row.shape()) {
        type.shape.push_back(inner.defines(size) ? outer.fresh_symbol() : size);
      }
    }
    Exprs outputs{trip.proceeds ? trip.proceeds : inner.number(DataType::boolean, 1)};
    outputs.insert(outputs.end(), trip.state.begin(), trip.state.end());
    outputs.insert(outputs.end(), trip.rows.begin(), trip.rows.end());
    node.body = inner.close(outputs);
    inputs.insert(inputs.end(), inner.captures().begin(), inner.captures().end());
    Exprs results;
    for (const Value& result : outer.emit_all(node, inputs)) results.push_back(outer.wrap(result));
    return results;
  }
}

bool is_unrolled(const Dim& trips) {
  return trips.is_constant() && trips.value() >= 1 && trips.value() <= kMostTripsUnrolled;
}

Exprs repeat(Region& region, const Dim& trips, const Exprs& state, const LoopBody& body) {
  const auto steady = [&](Expr index, const Exprs& before) {
    Trip trip = body(index, before);
    for (std::size_t i = 0; i < state.size(); ++i) {
      trip.state.at(i) = trip.state.at(i).of_shape(state[i].shape());
    }
    return trip;
  };
  if (is_unrolled(trips)) {
    return unrolled(region, trips.value(), state, steady);
  }
  return loop(region.size(trips), region.number(DataType::boolean, 1), state, steady);
}

}  // namespace tinforge::importer
