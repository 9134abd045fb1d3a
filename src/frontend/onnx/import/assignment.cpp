// ONNX has no assignment, so exporters write out an index for each element that is assigned.

#include "frontend/onnx/import/assignment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/region.hpp"
#include "ir/affine_indices.hpp"

namespace tinforge::importer {
namespace {

Expr input_of(Expr x) { return {x.region(), x.value().input(0)}; }

// The one element of a tensor that only repeats it.
std::optional<Expr> repeated_element(Expr x) {
  while (x.value().as<op::Reshape>() || x.value().as<op::Broadcast>()) x = input_of(x);
  return x.count() == 1 ? std::optional(x.scalar()) : std::nullopt;
}

}  // namespace

std::optional<Expr> assign_to_slice(Expr data, const Exprs& indices, Expr updates,
                                    std::optional<ReduceKind> combine) {
  if (indices.empty()) return std::nullopt;
  const Shape& grid = indices[0].shape();
  op::Slice part{Shape(data.rank(), 0), Ints(data.rank(), 1), data.shape()};
  // Each axis of the grid moves one index, and in the same order.
  std::size_t next = 0;
  const auto skip_units = [&] {
    while (next < grid.size() && grid[next] == 1) ++next;
  };
  skip_units();
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    std::optional<Affine> index = affine_of(indices[axis]);
    if (!index) return std::nullopt;
    part.shape[axis] = 1;
    if (next < grid.size() && index->strides[next] != 0) {
      const Dim step = std::exchange(index->strides[next], 0);
      if (!step.is_constant() || step.value() < 0) return std::nullopt;
      part.steps[axis] = step.value();
      part.shape[axis] = grid[next++];
      skip_units();
    }
    const Dim last = index->offset + (part.shape[axis] - 1) * part.steps[axis];
    const bool is_from_end = last.upper_bound() < 0 && part.shape[axis].lower_bound() > 0;
    if (index->strides != Shape(grid.size(), 0) ||
        (!is_from_end && index->offset.lower_bound() < 0))
      return std::nullopt;
    part.starts[axis] = index->offset + (is_from_end ? data.dim(axis) : 0);
  }
  if (next < grid.size() || product(grid) == 0) return std::nullopt;
  // An empty grid may lie anywhere, and assigns nothing.
  const Dim is_filled = min(product(grid), 1);
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    const Dim& start = part.starts[axis];
    const Dim end = start + (part.shape[axis] - 1) * part.steps[axis] + 1;
    if (!provably_at_most(0, start) || !provably_at_most(end, data.dim(axis))) {
      if (is_filled != 1) return std::nullopt;
      const std::string what = fmt::format("an index is out of range for axis {}", axis);
      data.region().require(0, Relation::at_most, start, what);
      data.region().require(end, Relation::at_most, data.dim(axis), what);
    }
  }
  updates = updates.reshape(part.shape);
  if (combine) updates = binary(combiner(*combine), emit(part, {data}), updates);
  return emit(op::Assign{part.starts, part.steps}, {data, updates});
}

std::optional<Expr> assign_where(Expr data, Expr indices, Expr updates) {
  if (!indices.value().as<op::Transpose>() || !input_of(indices).value().as<op::NonZero>())
    return std::nullopt;
  const Expr mask = input_of(input_of(indices));
  if (mask.rank() > data.rank() ||
      !std::equal(mask.shape().begin(), mask.shape().end(), data.shape().begin()))
    return std::nullopt;
  const auto spread = [&](Expr x) {
    Shape shape = x.shape();
    shape.resize(data.rank(), 1);
    return x.reshape(shape);
  };
  if (const auto element = repeated_element(updates)) return select(spread(mask), *element, data);

  // A mask that is repeated over the last axes chooses whole rows, as of an image's tokens.
  if (!mask.value().as<op::Broadcast>()) return std::nullopt;
  const Expr base = input_of(mask);
  int end = mask.rank();
  while (end > 0 && base.dim(end - 1) == 1) --end;
  const Dim width = data.count(end, data.rank());
  if (end == mask.rank() || width.lower_bound() == 0) return std::nullopt;
  const Shape leading(data.shape().begin(), data.shape().begin() + end);
  const Expr chosen =
      base.reshape({base.shape().begin(), base.shape().begin() + end}).broadcast_to(leading);
  const Expr flat = updates.reshape({indices.dim(0) * data.count(mask.rank(), data.rank())});
  // The first row stands for none, so that there is one to read.
  const Expr rows = flat.reshape({floor_div(flat.dim(0), width), width}).pad(0, 1, 0);
  const Expr counts = chosen.flat().cast(DataType::int64).running(ReduceKind::sum, 0);
  return select(spread(chosen), rows.take(0, counts).reshape(data.shape()), data);
}

}  // namespace tinforge::importer
