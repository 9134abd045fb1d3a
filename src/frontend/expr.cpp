#include "frontend/expr.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "frontend/region.hpp"
#include "frontend/short_sizes.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"

namespace tinforge::importer {
namespace {

// Brings the tensors into the innermost of their regions.
std::pair<Region*, Values> together(const Exprs& tensors) {
  if (tensors.empty()) fail<ModelError>("it needs at least one input");
  Region* region =
      &std::ranges::max(tensors, {}, [](Expr x) { return x.region().depth(); }).region();
  Values values;
  for (const Expr& tensor : tensors) values.push_back(region->local(tensor));
  return {region, values};
}

Expr pointwise(Opcode opcode, const Exprs& operands) {
  const auto [region, values] = together(operands);
  return region->wrap(region->pointwise(opcode, values));
}

const Expr& either(Operand a, Operand b) { return *(a.tensor() != nullptr ? a : b).tensor(); }

}  // namespace

Expr Operand::beside(const Expr& other) const {
  if (tensor_ != nullptr) return *tensor_;
  Region& region = other.region();
  const DataType type = other.dtype();
  if (size_ != nullptr) return region.size(*size_).cast(type);
  return whole_ ? region.wrap(region.integer(type, integer_)) : region.number(type, number_);
}

int Expr::axis_of(int axis) const { return normal_axis(axis, rank()); }

const Dim& Expr::dim(int axis) const { return shape()[axis_of(axis)]; }

Dim Expr::count(int first, int last) const {
  Dim total = 1;
  for (int axis = first; axis < last; ++axis) total = total * dim(axis);
  return total;
}

Dim Expr::count() const { return product(shape()); }

Expr Expr::of_rank(int rank) const {
  if (this->rank() == rank) return *this;
  fail<ModelError>("expected {} axes, not {}", rank, to_string(value_.type()));
}

Expr Expr::of_rank_at_least(int rank) const {
  if (this->rank() >= rank) return *this;
  fail<ModelError>("expected {} axes or more, not {}", rank, to_string(value_.type()));
}

Expr Expr::of_shape(const Shape& shape) const {
  if (shape == this->shape()) return *this;
  return {*region_, region_->with_shape(value_, shape,
                                        fmt::format("expected shape {}, not {}", to_string(shape),
                                                    to_string(this->shape())))};
}

Expr Expr::apply(Opcode opcode) const { return {*region_, region_->unary(opcode, value_)}; }

Expr Expr::cast(DataType type) const { return {*region_, region_->cast(value_, type)}; }

Expr Expr::bitcast(DataType type) const { return {*region_, region_->bitcast(value_, type)}; }

Expr Expr::widened() const { return cast(compute_type(dtype())); }

Expr Expr::reshape(const Shape& shape) const { return {*region_, region_->reshape(value_, shape)}; }

Expr Expr::flat() const { return reshape({count()}); }

Expr Expr::along(int axis, int rank) const {
  Shape shape(rank, 1);
  shape[normal_axis(axis, rank)] = count();
  return reshape(shape);
}

Expr Expr::with_rank(int rank) const { return {*region_, region_->with_rank(value_, rank)}; }

Expr Expr::unsqueeze(int axis) const {
  Shape sizes = shape();
  sizes.insert(sizes.begin() + normal_axis(axis, rank() + 1), 1);
  return reshape(sizes);
}

Expr Expr::squeeze(int axis) const { return split_axis(axis, {}); }

Expr Expr::split_axis(int axis, const Shape& sizes) const {
  if (dim(axis) != product(sizes)) {
    region_->require(dim(axis), Relation::equal, product(sizes),
                     fmt::format("axis {} of {} must {}", axis, to_string(shape()),
                                 sizes.empty() ? "have size 1" : "split into " + to_string(sizes)));
  }
  Shape result = shape();
  result.insert(result.erase(result.begin() + axis_of(axis)), sizes.begin(), sizes.end());
  return reshape(result);
}

Expr Expr::merge_axes(int first, int count) const {
  first = axis_of(first);
  const Dim size = this->count(first, first + count);
  Shape result = shape();
  result.insert(result.erase(result.begin() + first, result.begin() + first + count), size);
  return reshape(result);
}

Expr Expr::transpose(const Axes& order) const {
  return {*region_, region_->transpose(value_, order)};
}

Expr Expr::move_axis(int from, int to) const {
  return transpose(moving_order(rank(), axis_of(from), axis_of(to)));
}

Expr Expr::broadcast_to(const Shape& shape) const {
  return {*region_, region_->broadcast_to(value_, shape)};
}

Expr Expr::slice(int axis, const Dim& start, const Dim& size, std::int64_t step) const {
  constexpr std::string_view kWhat = "a position is out of range";
  region_->require(0, Relation::at_most, start, kWhat);
  region_->require(0, Relation::at_most, size, "a size cannot be negative");
  region_->require(start + (size - 1) * step + 1, Relation::at_most, dim(axis), kWhat);
  return {*region_, region_->slice(value_, axis_of(axis), start, size, step)};
}

Expr Expr::at(int axis, const Dim& position) const {
  return slice(axis, position, 1).squeeze(axis);
}

Expr Expr::reversed(int axis) const {
  return {*region_, region_->slice(value_, axis_of(axis), dim(axis) - 1, dim(axis), -1)};
}

Expr Expr::pad(int axis, const Dim& before, const Dim& after, Operand fill) const {
  Shape befores(rank(), 0);
  Shape afters(rank(), 0);
  befores[axis_of(axis)] = before;
  afters[axis_of(axis)] = after;
  const auto [region, values] = together({*this, fill.beside(*this)});
  return region->wrap(region->pad(values[0], befores, afters, values[1]));
}

Expr Expr::take(int axis, Expr indices) const {
  const auto [region, values] = together({*this, indices});
  if (indices.rank() == 0) {
    if (const auto known = known_sizes(indices))
      return region->wrap(values[0]).at(axis, known->at(0));
  }
  region->require(tinforge::min(indices.count(), 1), Relation::at_most, dim(axis),
                  "an empty axis cannot be indexed");
  return region->wrap(region->gather(values[0], values[1], axis_of(axis)));
}

Expr Expr::checked(const Dim& extent) const {
  return {*region_, region_->checked_indices(value_, extent)};
}

Expr Expr::reduce(ReduceKind kind, const Axes& axes) const {
  return {*region_, region_->reduce(kind, value_, normal_axes({axes.begin(), axes.end()}, rank()))};
}

Expr Expr::mean(const Axes& axes) const {
  return {*region_, region_->mean(value_, normal_axes({axes.begin(), axes.end()}, rank()))};
}

Expr Expr::running(ReduceKind kind, int axis) const {
  return emit(op::Cumulative{kind, axis_of(axis)}, {*this});
}

Expr binary(Opcode opcode, Operand a, Operand b) {
  return pointwise(opcode, {a.beside(either(a, b)), b.beside(either(a, b))});
}

Expr select(Expr condition, Operand if_true, Operand if_false) {
  const Expr& like = either(if_true, if_false);
  return pointwise(Opcode::select, {condition, if_true.beside(like), if_false.beside(like)});
}

Expr clamped_index(Expr position, const Dim& extent) {
  return clamp(position.cast(DataType::int64), 0, extent - 1);
}

Expr emit(const Op& operation, const Exprs& inputs) {
  const auto [region, values] = together(inputs);
  return region->wrap(region->emit(operation, values));
}

Expr matmul(Expr a, Expr b) {
  const auto [region, values] = together({a, b});
  return region->wrap(region->matmul(values[0], values[1]));
}

Expr concat(const Exprs& parts, int axis) {
  const auto [region, values] = together(parts);
  axis = normal_axis(axis, parts[0].rank());
  return with_simple_size(region->wrap(region->concat(values, axis)), axis);
}

Expr stack(Exprs parts, int axis) {
  for (Expr& part : parts) part = part.unsqueeze(axis);
  return concat(parts, axis);
}

int normal_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail<ModelError>("axis {} is out of range for {} axes", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes normal_axes(const Ints& axes, int rank) {
  Axes result;
  for (const std::int64_t given : axes) {
    const int axis = normal_axis(given, rank);
    if (std::ranges::count(result, axis) > 0) fail<ModelError>("axis {} is repeated", given);
    result.push_back(axis);
  }
  return result;
}

Axes axes_between(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace tinforge::importer
