#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

Items top_k(Call& n) {
  const int axis = n.axis(-1, n[0].rank());
  const Dim k = n.has(1) ? read_size(n[1]) : n.integer("k");
  n.region().require(0, Relation::at_most, k, "k cannot be negative");
  n.region().require(k, Relation::at_most, n[0].dim(axis), "k cannot exceed the size of the axis");
  const Expr rows = n[0].move_axis(axis, -1);
  const bool wants_largest = n.flag("largest", true);
  const Expr best = emit(op::TopK{k, wants_largest}, {rows});
  return {take_along(rows, -1, best).move_axis(-1, axis), best.move_axis(-1, axis)};
}

Items non_zero(Call& n) {
  const Expr x = n[0].cast(boolean);
  if (x.rank() > 1 && is_claimed(n.region(), op::NonZero{}, {x})) {
    return {emit(op::NonZero{read_count(x.flat().cast(int64).sum({0}))}, {x})};
  }
  const Expr flat = true_positions(x.flat());
  if (x.rank() <= 1) return {flat.unsqueeze(0)};
  const Expr strides = n.region().sizes(dense_strides(x.shape())).unsqueeze(1);
  return {flat / strides % n.region().sizes(x.shape()).unsqueeze(1)};
}

Items compress(Call& n) {
  const Expr x = n.has("axis") ? n[0] : n[0].flat();
  const int axis = n.axis(0, x.rank());
  const Expr condition = n[1].of_rank(1).slice(0, 0, min(n[1].dim(0), x.dim(axis)));
  return {x.take(axis, true_positions(condition))};
}

Expr ascending(Expr x) { return emit(op::TopK{x.dim(0), false}, {x}); }

// The order that sorts rows: a stable sort by each column, from the last to the first.
Expr row_order(Expr rows) {
  Region& region = rows.region();
  const auto sort = [&](Expr step, const Exprs& state) {
    const Expr column = rows.take(1, (rows.dim(1) - 1) - step).take(0, state[0]);
    return Trip{{state[0].take(0, ascending(column))}};
  };
  return repeat(region, rows.dim(1), {region.positions(rows.dim(0))}, sort)[0];
}

// Where each position appears in a permutation.
Expr inverted(Expr order) {
  Region& region = order.region();
  const Expr places = region.positions(order.dim(0), 0, 2);
  return emit(op::Scatter{.is_unique = true}, {region.zeros(int64, places.shape()), order, places})
      .flat();
}

Items unique(Call& n) {
  Region& region = n.region();
  const Expr x = n.has("axis") ? n[0] : n[0].flat();
  const int axis = n.axis(0, x.rank());
  const Dim& count = x.dim(axis);
  const Expr rows =
      x.move_axis(axis, 0).reshape({count, x.count(0, axis) * x.count(axis + 1, x.rank())});
  const Expr order = row_order(rows.dtype() == boolean ? rows.cast(uint8) : rows);
  const Expr sorted = rows.take(0, order);
  const Expr differs = (~equal(sorted, sorted.pad(0, 1, -1))).max({1}).squeeze(1);
  const Expr is_first = differs | equal(region.positions(count), 0);
  const Expr starts = true_positions(is_first);
  Expr firsts = order.take(0, starts);
  Expr counts = starts.pad(0, -1, 1, count) - starts;
  Expr groups = (is_first.cast(int64).running(ReduceKind::sum, 0) - 1).take(0, inverted(order));
  if (!n.flag("sorted", true)) {
    const Expr by_appearance = ascending(firsts);
    firsts = firsts.take(0, by_appearance);
    counts = counts.take(0, by_appearance);
    groups = inverted(by_appearance).take(0, groups);
  }
  return {x.take(axis, firsts), firsts, groups, counts};
}

}  // namespace

Operators selection_operators() {
  return {
      {"Compress", 2, compress, "axis"},
      {"NonZero", 1, non_zero},
      {"TopK", 2, top_k, "axis k largest sorted", "NaN counts as the largest value."},
      {"Unique", 1, unique, "axis sorted"},
  };
}

}  // namespace tinforge::importer
