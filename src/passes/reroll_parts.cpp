// Loop rerolling. A Python loop that stacks its results is exported trip by trip, and would be a
// layer for each. Trips that do the same to evenly spaced slices become one, with an axis for the
// trips. It assumes nothing of values.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/printer.hpp"
#include "passes/fusion/program_writer.hpp"
#include "passes/patterns.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kFewestTrips = 4;
constexpr int kMostNodesInTrip = 32;
// A model may work in parts to save memory.
constexpr std::int64_t kMostElements = 1 << 24;

// The one axis along which two slices of a tensor lie apart.
std::optional<int> moving_axis(Value a, Value b) {
  const auto* first = a.as<op::Slice>();
  const auto* second = b.as<op::Slice>();
  if (first == nullptr || second == nullptr || a.input(0) != b.input(0) ||
      first->steps != second->steps) {
    return std::nullopt;
  }
  Axes axes = identity_order(a.rank());
  std::erase_if(axes, [&](int axis) { return first->starts[axis] == second->starts[axis]; });
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

Dim distance(Value a, Value b, int axis) {
  return b.as<op::Slice>()->starts[axis] - a.as<op::Slice>()->starts[axis];
}

// How one trip differs from the one before. The trips of a loop have equal texts.
struct Difference {
  std::string text;
  int nodes = 0;
  std::int64_t largest = 1;

  bool add(const Rewriter& r, Value a, Value b, const PassOptions& options) {
    if (a == b) {
      text += fmt::format("%{}.{};", a.node().id, a.index());
      return true;
    }
    if (a.type() != b.type() || ++nodes > kMostNodesInTrip) return false;
    largest = std::max(largest, options.typical_of(product(a.shape())).value_or(kMostElements));
    if (const std::optional<int> axis = moving_axis(a, b)) {
      text += fmt::format("%{}.{} {} by {};", a.input(0).node().id, a.input(0).index(), *axis,
                          distance(a, b, *axis));
      return true;
    }
    const Op& operation = a.node().op;
    const auto is_own = [&](Value x) {
      return is_view(operation) || std::ranges::count(r.users(x), r.users(x)[0]) == r.uses(x);
    };
    if (to_string(operation) != to_string(b.node().op)) return false;
    const bool has_form = is_view(operation) || is_any<op::Pointwise, op::Reduce>(operation) ||
                          (is_any<op::Gather>(operation) && a.input(0) == b.input(0));
    if (!has_form || !is_own(a) || !is_own(b)) return false;
    text += to_string(operation) + ";";
    for (int i = 0; i < std::ssize(a.node().inputs); ++i) {
      if (!add(r, a.input(i), b.input(i), options)) return false;
    }
    return true;
  }
};

template <class Element>
std::vector<Element> after(const Element& first, std::vector<Element> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Axes one_later(Axes axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

Value move_axis(Builder& b, Value x, int from, int to) {
  return b.transpose(x, moving_order(x.rank(), from, to));
}

// What `a` and `b` are in the first two trips, for all along a new first axis. That has size 1 for
// what they share.
Value in_all_trips(Rewriter& r, Value a, Value b, std::int64_t trips) {
  if (a == b) return r.with_rank(r.mapped(a), a.rank() + 1);
  if (const std::optional<int> axis = moving_axis(a, b)) {
    op::Slice rest = *a.as<op::Slice>();
    const Value firsts = r.add(r.mul(r.iota(trips, 0, 2), r.size_value(distance(a, b, *axis))),
                               r.size_value(std::exchange(rest.starts[*axis], 0)));
    const Value steps =
        r.mul(r.iota(a.dim(*axis), 1, 2), r.size_value(std::exchange(rest.steps[*axis], 1)));
    rest.shape[*axis] = a.input(0).dim(*axis);
    const Value lines = r.emit(rest, {r.mapped(a.input(0))});
    return move_axis(r, r.gather(lines, r.add(firsts, steps), *axis), *axis, 0);
  }
  if (const auto* gather = a.as<op::Gather>()) {
    const Value indices = in_all_trips(r, a.input(1), b.input(1), trips);
    return move_axis(r, r.gather(r.mapped(a.input(0)), indices, gather->axis), gather->axis, 0);
  }
  Values in;
  for (int i = 0; i < std::ssize(a.node().inputs); ++i)
    in.push_back(in_all_trips(r, a.input(i), b.input(i), trips));
  const Shape shape = after(in[0].dim(0), a.shape());
  if (a.as<op::Reshape>()) return r.emit(op::Reshape{shape}, in);
  if (a.as<op::Broadcast>()) return r.emit(op::Broadcast{shape}, in);
  if (const auto* slice = a.as<op::Slice>())
    return r.emit(
        op::Slice{after(Dim(0), slice->starts), after(std::int64_t{1}, slice->steps), shape}, in);
  if (const auto* transpose = a.as<op::Transpose>())
    return r.transpose(in[0], after(0, one_later(transpose->order)));
  if (const auto* reduce = a.as<op::Reduce>())
    return r.reduce(reduce->kind, in[0], one_later(reduce->axes));
  return r.emit(a.node().op, in);
}

}  // namespace

std::optional<Value> reroll_parts(Rewriter& r, const Node& node, const PassOptions& options) {
  const auto* concat = std::get_if<op::Concat>(&node.op);
  const Values& parts = node.inputs;
  if (concat == nullptr || parts.size() <= kMostInlinedParts) return std::nullopt;
  const auto difference_at = [&](std::int64_t i) {
    Difference found;
    const bool is_alike =
        i + 1 < std::ssize(parts) && found.add(r, parts[i], parts[i + 1], options);
    return is_alike && found.largest <= kMostElements / kFewestTrips ? std::optional(found)
                                                                     : std::nullopt;
  };
  Values joined;
  for (std::int64_t first = 0; first < std::ssize(parts);) {
    const std::optional<Difference> step = difference_at(first);
    std::int64_t trips = 1;
    while (step && (trips + 1) * step->largest <= kMostElements &&
           difference_at(first + trips - 1).value_or(Difference{}).text == step->text) {
      ++trips;
    }
    if (trips < kFewestTrips) {
      joined.push_back(r.mapped(parts[first++]));
      continue;
    }
    Shape shape = parts[first].shape();
    const Value all = r.emit(op::Broadcast{after(Dim(trips), shape)},
                             {in_all_trips(r, parts[first], parts[first + 1], trips)});
    shape[concat->axis] = shape[concat->axis] * trips;
    joined.push_back(r.reshape(move_axis(r, all, 0, concat->axis), shape));
    first += trips;
  }
  return r.emit(*concat, joined);
}

}  // namespace tinforge
