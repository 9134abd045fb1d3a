// Assignment to a slice. Exporters write it one axis at a time, each time into a copy of the slice
// so far; those are merged into one. It only moves elements, so it assumes nothing of values.

#include <algorithm>
#include <numeric>
#include <ranges>

#include "passes/patterns.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

// Up to this ratio of data to update, writing all of it in a fused program beats a scatter.
constexpr std::int64_t kMostRewrittenPerUpdated = 8;

// Whether they are one view, but for axes of size 1.
bool have_same_elements(Value a, Value b) {
  const View left = view_of(a);
  const View right = view_of(b);
  return left.base == right.base && left.offset == right.offset &&
         std::ranges::equal(std::views::join(left.axes), std::views::join(right.axes));
}

struct Assignment {
  op::Assign place;
  Value update;
};

// An assignment to a tensor of shape `from`, as one to `to`, if they differ only in axes of size 1.
std::optional<Assignment> reshaped(Builder& b, const op::Assign& place, Value update,
                                   const Shape& from, const Shape& to) {
  const auto starts = across_unit_axes(place.starts, from, to, Dim(0));
  const auto steps = across_unit_axes(place.steps, from, to, std::int64_t{1});
  const auto sizes = across_unit_axes(update.shape(), from, to, Dim(1));
  // An update may be empty on an axis of size 1.
  if (!starts || !steps || !sizes || product(*sizes) != product(update.shape()))
    return std::nullopt;
  return Assignment{{*starts, *steps}, b.emit(op::Reshape{*sizes}, {update})};
}

// Of x[outer] = y, where y is x[outer] but for y[inner] = z.
std::optional<Value> merge_nested(Builder& b, op::Assign outer, const Values& in, Value part) {
  const Value y = in[1].as<op::Reshape>() ? in[1].input(0) : in[1];
  if (!y.as<op::Assign>() || !have_same_elements(y.input(0), part)) return std::nullopt;
  const auto inner = reshaped(b, *y.as<op::Assign>(), y.input(1), y.shape(), part.shape());
  if (!inner) return std::nullopt;
  for (int axis = 0; axis < part.rank(); ++axis) {
    std::int64_t& step = outer.steps[axis];
    outer.starts[axis] = outer.starts[axis] + inner->place.starts[axis] * step;
    step = inner->update.dim(axis) == 1 ? 1 : step * inner->place.steps[axis];
  }
  return b.emit(outer, {in[0], inner->update});
}

// Steps must fill their axes: each then becomes an axis, of which one position is assigned.
Value by_concatenation(Builder& b, const op::Assign& assign, Value data, Value update, int axis) {
  if (data.shape() == update.shape()) return update;
  if (data.dim(axis) == update.dim(axis))
    return by_concatenation(b, assign, data, update, axis + 1);
  const Dim& start = assign.starts[axis];
  const auto around = [&](Value whole, Value middle, int along) {
    const Dim end = start + middle.dim(along);
    return b.emit(op::Concat{along}, {b.slice(whole, along, 0, start), middle,
                                      b.slice(whole, along, end, whole.dim(along) - end)});
  };
  const Value part = b.slice(data, axis, start, update.dim(axis), assign.steps[axis]);
  const Value middle = by_concatenation(b, assign, part, update, axis + 1);
  if (assign.steps[axis] == 1) return around(data, middle, axis);
  const auto split = [&](Value x, std::int64_t inner) {
    Shape shape = middle.shape();
    shape.insert(shape.begin() + axis + 1, inner);
    return b.reshape(x, shape);
  };
  return b.reshape(around(split(data, assign.steps[axis]), split(middle, 1), axis + 1),
                   data.shape());
}

Value by_scatter(Builder& b, const op::Assign& assign, Value data, Value update) {
  int last = data.rank() - 1;
  Dim width = 1;
  for (; data.dim(last) == update.dim(last); --last) width = width * data.dim(last);
  Shape extents(data.shape().begin(), data.shape().begin() + last + 1);
  Shape sizes(update.shape().begin(), update.shape().begin() + last + 1);
  Shape starts = assign.starts;
  if (assign.steps[last] == 1 && is_static({extents[last], sizes[last], starts[last]})) {
    const std::int64_t run =
        std::gcd(std::gcd(extents[last].value(), sizes[last].value()), starts[last].value());
    for (Shape* lengths : {&extents, &sizes, &starts})
      (*lengths)[last] = (*lengths)[last].value() / run;
    width = width * run;
  }
  const Shape strides = dense_strides(extents);
  Value rows = b.size_value(0);
  for (int axis = 0; axis <= last; ++axis) {
    const Value steps = b.mul(b.iota(sizes[axis], axis, last + 1),
                              b.size_value(strides[axis] * assign.steps[axis]));
    rows = b.add(rows, b.add(steps, b.size_value(strides[axis] * starts[axis])));
  }
  const Value written =
      b.emit(op::Scatter{.is_unique = true},
             {b.reshape(data, {product(extents), width}), b.reshape(rows, {product(sizes)}),
              b.reshape(update, {product(sizes), width})});
  return b.reshape(written, data.shape());
}

}  // namespace

std::optional<Value> simplify_assignment(Builder& b, const op::Assign& assign, const Values& in) {
  const Value part = b.emit(op::Slice{assign.starts, assign.steps, in[1].shape()}, {in[0]});
  if (have_same_elements(part, in[1])) return in[0];
  if (const auto merged = merge_nested(b, assign, in, part)) return merged;
  if (!in[0].as<op::Reshape>()) return std::nullopt;
  const Value data = in[0].input(0);
  const auto sunk = reshaped(b, assign, in[1], in[0].shape(), data.shape());
  if (!sunk) return std::nullopt;
  return b.reshape(b.emit(sunk->place, {data, sunk->update}), in[0].shape());
}

std::optional<Value> forward_assignment(const op::Slice& slice, Value x) {
  const auto* assign = x.as<op::Assign>();
  const bool reads_update = assign != nullptr && assign->starts == slice.starts &&
                            assign->steps == slice.steps && x.input(1).shape() == slice.shape;
  return reads_update ? std::optional(x.input(1)) : std::nullopt;
}

std::optional<Value> lower_assignment(Rewriter& r, const Node& node, const PassOptions& options) {
  const auto* assign = std::get_if<op::Assign>(&node.op);
  if (assign == nullptr) return std::nullopt;
  const Value data = r.mapped(node.inputs[0]);
  const Value update = r.mapped(node.inputs[1]);
  Dim all = 1;
  Dim updated = 1;
  bool is_regular = true;
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (data.dim(axis) == update.dim(axis)) continue;
    all = all * data.dim(axis);
    updated = updated * update.dim(axis);
    const std::int64_t step = assign->steps[axis];
    is_regular &= step == 1 || update.dim(axis) * step == data.dim(axis);
  }
  const bool is_large =
      options.typical_of(all - updated * kMostRewrittenPerUpdated).value_or(1) <= 0;
  return is_large && is_regular ? by_concatenation(r, *assign, data, update, 0)
                                : by_scatter(r, *assign, data, update);
}

}  // namespace tinforge
