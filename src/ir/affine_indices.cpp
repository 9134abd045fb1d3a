// Finds the indices that exporters write for what was a slice or a sliding window: ranges, their
// sums and views, or the constants that those were folded into.

#include "ir/affine_indices.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ir/folding.hpp"

namespace tinforge {
namespace {

constexpr int kDeepest = 12;

std::optional<Affine> find(Value x, int depth);

std::optional<Affine> of_elements(const Tensor& tensor) {
  if (tensor.size() == 0) return std::nullopt;
  const auto values = tensor.values<std::int64_t>();
  const auto is_moderate = [](std::int64_t value) {
    return value >= -kMaxElements && value <= kMaxElements;
  };
  Affine affine{values[0], Shape(tensor.shape().size())};
  // Each axis must repeat what the later ones hold, moved by its stride.
  std::int64_t inner = 1;
  for (std::size_t axis = affine.strides.size(); axis-- > 0; inner *= tensor.shape()[axis]) {
    for (std::int64_t i = inner; i < inner * tensor.shape()[axis]; ++i) {
      if (!is_moderate(values[i]) || !is_moderate(values[0]) ||
          values[i] - values[i - inner] != values[inner] - values[0]) {
        return std::nullopt;
      }
    }
    if (tensor.shape()[axis] > 1) affine.strides[axis] = values[inner] - values[0];
  }
  return affine;
}

std::optional<Affine> of_slice(Value x, op::Slice slice, int depth) {
  Value source = x.input(0);
  if (source.as<op::Constant>() && x.node().is_foldable) return of_elements(evaluate_constants(x));
  if (const auto* concat = source.as<op::Concat>(); concat && x.dim(concat->axis) == 1) {
    Dim& start = slice.starts[concat->axis];
    for (const Value& part : source.node().inputs) {
      if (provably_at_most(start + 1, part.dim(concat->axis))) {
        source = part;
        break;
      }
      if (!provably_at_most(part.dim(concat->axis), start)) return std::nullopt;
      start = start - part.dim(concat->axis);
    }
  }
  std::optional<Affine> affine = find(source, depth);
  for (int axis = 0; affine && axis < x.rank(); ++axis) {
    affine->offset = affine->offset + slice.starts[axis] * affine->strides[axis];
    affine->strides[axis] = affine->strides[axis] * slice.steps[axis];
  }
  return affine;
}

std::optional<Affine> of_view(Value x, int depth) {
  if (const auto* slice = x.as<op::Slice>()) return of_slice(x, *slice, depth);
  const Value source = x.input(0);
  const std::optional<Affine> inner = find(source, depth);
  if (!inner) return std::nullopt;
  if (x.as<op::Reshape>()) {
    const auto strides = across_unit_axes(inner->strides, source.shape(), x.shape(), Dim(0));
    return strides ? std::optional(Affine{inner->offset, *strides}) : std::nullopt;
  }
  Affine affine = *inner;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (const auto* transpose = x.as<op::Transpose>()) {
      affine.strides[axis] = inner->strides[transpose->order[axis]];
    } else if (source.dim(axis) != x.dim(axis) && source.dim(axis) != 1) {
      return std::nullopt;
    }
  }
  return affine;
}

bool is_uniform(const Affine& affine) {
  return std::ranges::count(affine.strides, Dim(0)) == std::ssize(affine.strides);
}

bool lies_below(const Affine& affine, const Shape& shape, const Dim& extent) {
  Dim last = affine.offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (affine.strides[axis].lower_bound() < 0) return false;
    last = last + affine.strides[axis] * (shape[axis] - 1);
  }
  return affine.offset.lower_bound() >= 0 && provably_at_most(last + 1, extent);
}

std::optional<Affine> of_arithmetic(Value x, Opcode opcode, int depth) {
  using enum Opcode;
  if (opcode != add && opcode != sub && opcode != mul && opcode != checked_index)
    return std::nullopt;
  std::optional<Affine> a = find(x.input(0), depth);
  std::optional<Affine> b = a ? find(x.input(1), depth) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (opcode == checked_index)
    return is_uniform(*b) && lies_below(*a, x.shape(), b->offset) ? a : std::nullopt;
  if (opcode != mul) return *a + *b * (opcode == sub ? -1 : 1);
  if (is_uniform(*a)) std::swap(a, b);
  return is_uniform(*b) ? std::optional(*a * b->offset) : std::nullopt;
}

std::optional<Affine> find(Value x, int depth) {
  if (x.dtype() != DataType::int64 || ++depth > kDeepest) return std::nullopt;
  std::optional<Affine> affine;
  if (const auto* constant = x.as<op::Constant>()) {
    affine = of_elements(constant->value);
  } else if (const auto* sizes = x.as<op::SizeValues>()) {
    if (sizes->values.size() == 1) affine = {sizes->values[0], Shape(x.rank())};
  } else if (x.as<op::Iota>()) {
    affine = {0, {1}};
  } else if (const auto* pointwise = x.as<op::Pointwise>()) {
    affine = of_arithmetic(x, pointwise->opcode, depth);
  } else if (is_view(x.node().op)) {
    affine = of_view(x, depth);
  }
  for (int axis = 0; affine && axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) affine->strides[axis] = 0;
  }
  return affine;
}

}  // namespace

std::optional<Affine> affine_of(Value indices) {
  try {
    return find(indices, 0);
  } catch (const ModelError& /*overflow*/) {
    return std::nullopt;  // Tensors may wrap where sizes may not.
  }
}

}  // namespace tinforge
