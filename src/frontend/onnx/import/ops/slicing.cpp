#include <algorithm>

#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/short_sizes.hpp"

namespace tinforge::importer {
namespace {

// A slice's start or end, counted from the front and clamped to [low, high].
Dim slice_bound(const Dim& given, const Dim& extent, const Dim& low, const Dim& high) {
  if (given.lower_bound() >= kMaxElements) return high;
  if (given.upper_bound() <= -kMaxElements) return min(low, high);
  if (given == 0 && low == 0 && high == extent) return 0;
  if (given.lower_bound() >= 0) return min(given, high);
  if (given.upper_bound() < 0) {
    return high == extent ? max(given + extent, low) : min(max(given + extent, low), high);
  }
  // Clamped first, so that adding the extent cannot overflow.
  const Dim near = max(min(given, extent), -extent - 1);
  return min(max(near + is_less(near, 0) * extent, low), high);
}

Expr slice_axis(Expr x, int axis, const Dim& start, const Dim& end, std::int64_t step) {
  if (step == 0) fail<ModelError>("a step cannot be 0");
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const Dim& extent = x.dim(axis);
  const Dim last = step > 0 ? extent : extent - 1;
  const Dim from = slice_bound(start, extent, 0, last);
  const Dim to = slice_bound(end, extent, step > 0 ? 0 : -1, last);
  Dim span = step > 0 ? to - from : from - to;
  // Forms that name the extent once, so that a chain of slices keeps its sizes short.
  if (step > 0 && from != last && start.lower_bound() >= 0) span = to - start;
  if (step > 0 && from != 0 && start.upper_bound() < 0 && to == extent) span = min(extent, -start);
  const Dim size = ceil_div(span == extent ? span : max(span, 0), std::abs(step));
  return x.region().wrap(x.region().slice(x, axis, from, size, step));
}

Axes axes_or_first(const Ints& given, std::size_t count, int rank) {
  Axes axes = given.empty() ? axes_between(0, std::min<int>(static_cast<int>(count), rank))
                            : normal_axes(given, rank);
  if (axes.size() != count) fail<ModelError>("it has {} values for {} axes", count, axes.size());
  return axes;
}

Items slice(Call& n) {
  Expr x = n[0];
  Ints steps = n.fixed_list("steps", 4);
  const Ints given_axes = n.fixed_list("axes", 3);
  const Shape starts = n.size_list("starts", 1);
  const Shape ends = n.size_list("ends", 2);
  const Axes axes = axes_or_first(given_axes, starts.size(), x.rank());
  if (steps.empty()) steps.resize(axes.size(), 1);
  if (ends.size() != axes.size() || steps.size() != axes.size()) {
    fail<ModelError>("starts, ends and steps differ in number");
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  }
  return {x};
}

Items concatenate(Call& n) {
  Exprs parts = n.tensors();
  // PyTorch lets an empty vector stand for nothing, whatever the rank of the others.
  const auto is_nothing = [](Expr part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_nothing)) std::erase_if(parts, is_nothing);
  if (parts.empty()) fail<ModelError>("it needs at least one input");
  return {concat(parts, n.axis(1, parts[0].rank()))};
}

Items split(Call& n) {
  const Expr x = n[0];
  const int axis = n.axis(0, x.rank());
  const Dim& extent = x.dim(axis);
  const int count = n.output_count();
  Shape sizes = n.size_list("split", 1);
  if (sizes.empty() && n.integer("num_outputs", count) == count) {
    const Dim each = ceil_div(extent, count);
    for (int i = 0; i < count; ++i) {
      sizes.push_back(each * count == extent ? each : max(min(each, extent - each * i), 0));
    }
  }
  if (std::ssize(sizes) != count) fail<ModelError>("its sizes do not match its {} outputs", count);
  const Exprs parts = split_by(x, axis, sizes);
  return {parts.begin(), parts.end()};
}

Expr pad_from_itself(Expr x, int axis, const Dim& before, const Dim& after, std::string_view mode) {
  const Dim cut = max(-before, 0);
  Expr index = x.region().positions(x.dim(axis) + before + after) - max(before, 0);
  x = x.slice(axis, cut, x.dim(axis) - cut - max(-after, 0));
  const Dim& extent = x.dim(axis);
  if (mode == "edge") {
    index = clamp(index, 0, extent - 1);
  } else if (mode == "wrap") {
    index = (index % extent + extent) % extent;
  } else {
    index = (extent - 1) - abs(abs(index) % max(extent * 2 - 2, 1) - (extent - 1));
  }
  return x.take(axis, index);
}

Items pad(Call& n) {
  Expr x = n[0];
  const Ints given_axes = n.fixed_list("axes", 3);
  const Shape pads = n.size_list(n.has("paddings") ? "paddings" : "pads", 1);
  const Axes axes =
      given_axes.empty() ? identity_order(x.rank()) : normal_axes(given_axes, x.rank());
  if (pads.size() != 2 * axes.size()) fail<ModelError>("it needs two pads for each axis");
  const std::string_view mode = n.choice("mode", {"constant", "reflect", "edge", "wrap"});
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  if (mode == "constant") {
    Expr fill = n.region().zeros(x.dtype(), {});
    if (n.has("value")) fill = fill + n.real("value", 0);
    if (n.has(2) && n[2].count() != 0) fill = n[2];
    return {n.region().wrap(n.region().pad(x, before, after, fill))};
  }
  for (const int axis : axes) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    x = with_short_sizes(pad_from_itself(x, axis, before[axis], after[axis], mode));
  }
  return {x};
}

Items center_crop_pad(Call& n) {
  Expr x = n[0];
  const Shape sizes = read_sizes(n[1]);
  const Axes axes = axes_or_first(n.integers("axes"), sizes.size(), x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    const Dim before = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    x = x.pad(axes[i], before, growth - before);
  }
  return {x};
}

}  // namespace

Operators slicing_operators() {
  return {
      {"CenterCropPad", 2, center_crop_pad, "axes"},
      {"Concat", kVariadic, concatenate, "axis"},
      {"Pad", 4, pad, "mode paddings pads value", "Specialises on `axes`."},
      {"Slice", 5, slice, "axes ends starts", "Specialises on `axes` and `steps`."},
      {"Split", 2, split, "axis num_outputs split"},
  };
}

}  // namespace tinforge::importer
