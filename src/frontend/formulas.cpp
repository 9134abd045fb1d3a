#include "frontend/formulas.hpp"

#include <algorithm>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

// exp(x) - 1 for x below 1. Unlike the subtraction, it keeps its digits near 0.
Expr small_exp_minus_one(Expr x) {
  const Expr half = tanh(x * 0.5);
  return half * 2 / (1 - half);
}

Expr to_the(Expr x, double power) {
  if (power == 1) return x;
  return power == 2 ? x * x : power == 0.5 ? sqrt(x) : binary(Opcode::pow, x, power);
}

}  // namespace

Expr softplus(Expr x) { return maximum(x, 0) + exp(-abs(x)).apply(Opcode::log1p); }

Expr silu(Expr x, double alpha) { return x * sigmoid(alpha == 1 ? x : x * alpha); }

Expr exp_minus_one(Expr x) { return select(x < 1, small_exp_minus_one(x), exp(x) - 1); }

Expr elu(Expr x, double alpha) { return select(x < 0, small_exp_minus_one(x) * alpha, x); }

Expr leaky_relu(Expr x, Operand slope) { return select(x < 0, x * slope, x); }

Expr hard_sigmoid(Expr x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

Expr log_softmax(Expr x, int axis) {
  const Expr shifted = x - x.max({axis});
  // The largest term, 1, stays out of the sum, so that a probability near 1 keeps its digits.
  const Expr is_largest = equal(shifted, 0);
  const Expr ties = is_largest.cast(x.dtype()).sum({axis}) - 1;
  return shifted - (select(is_largest, 0, exp(shifted)).sum({axis}) + ties).apply(Opcode::log1p);
}

Expr layer_norm(Expr x, int first_axis, double epsilon, bool centered, Expr scale, Expr bias) {
  const Axes axes = axes_between(normal_axis(first_axis, x.rank()), x.rank());
  const Expr scaled = emit(op::Normalize{axes, epsilon, centered}, {x}).cast(scale.dtype()) * scale;
  return bias ? scaled + bias : scaled;
}

Expr lp_norm(Expr x, const Axes& axes, double p) {
  using enum DataType;
  if (!(p > 0)) fail<ModelError>("p must be positive, not {}", p);
  const auto norm = [&](Expr magnitudes) { return to_the(to_the(magnitudes, p).sum(axes), 1 / p); };
  // Where a wider type holds the squares, one pass does.
  if (p <= 2 && x.dtype() != float64) {
    const Expr wide = x.cast(x.dtype() == float16 ? float32 : float64);
    return norm(p == 2 ? wide : abs(wide));
  }
  const Expr magnitudes = abs(x.widened());
  const Expr largest = magnitudes.max(axes);
  const Expr unit = select((largest > 0) & (largest < kInfinity), largest, 1);
  return norm(magnitudes / unit) * unit;
}

Expr widened_for_sum(Expr x) {
  const bool is_small = is_integer(x.dtype()) && size_of(x.dtype()) < 8;
  return is_small ? x.cast(DataType::int64) : x.widened();
}

Expr average(Expr x, const Axes& axes) { return widened_for_sum(x).mean(axes).cast(x.dtype()); }

Expr weighted(Expr x, Expr weight) {
  const std::optional<Tensor> known = constant_value(weight);
  if (known && std::ranges::count(to_vector<double>(*known), 0) == 0) return x * weight;
  return select(equal(weight, 0), 0, x * weight);
}

Expr cubic_weight(Expr distance, double a) {
  const Expr near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  const Expr far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return select(distance < 1, near, select(distance < 2, far, 0));
}

Expr general_matmul(Expr a, Expr b) {
  Expr result = matmul(a.rank() == 1 ? a.unsqueeze(0) : a, b.rank() == 1 ? b.unsqueeze(1) : b);
  if (a.rank() == 1) result = result.squeeze(-2);
  return b.rank() == 1 ? result.squeeze(-1) : result;
}

Expr from_front(Expr indices) {
  if (!is_integer(indices.dtype())) {
    fail<ModelError>("indices must be integers, not {}", indices.dtype());
  }
  indices = indices.cast(DataType::int64);
  return select(indices < 0, kMaxElements + 1, indices);
}

Expr checked_lengths(Expr lengths, const Dim& most) {
  return from_front(lengths).checked(most + 1);
}

Exprs split_by(Expr x, int axis, const Shape& sizes) {
  Exprs parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(x.slice(axis, start, size));
    start = start + size;
  }
  x.region().require(start, Relation::equal, x.dim(axis), "the parts must add up to the axis");
  return parts;
}

Expr extreme_position(Expr x, ReduceKind kind, int axis, bool takes_last) {
  const Dim& extent = x.dim(axis);
  const Expr extreme = x.reduce(kind, {axis});
  x.region().require(min(extreme.count(), 1), Relation::at_most, extent,
                     "an empty axis has no largest or smallest element");
  Expr is_extreme = equal(x, extreme);
  if (is_float(x.dtype())) is_extreme = is_extreme | x.apply(Opcode::is_nan);
  const Expr positions = x.region().positions(extent, axis, x.rank());
  return takes_last ? select(is_extreme, positions, 0).max({axis})
                    : select(is_extreme, positions, extent - 1).min({axis});
}

Expr flat_positions(const Shape& shape, int axis, Expr indices) {
  const int rank = static_cast<int>(shape.size());
  axis = normal_axis(axis, rank);
  Region& region = indices.of_rank(rank).region();
  const Shape strides = dense_strides(shape);
  Expr flat = indices * strides[axis];
  for (int other = 0; other < rank; ++other) {
    if (other == axis) continue;
    region.require(indices.dim(other), Relation::at_most, shape[other],
                   "the indices must fit the data on the other axes");
    if (indices.dim(other) == 1) continue;
    flat = flat + region.positions(indices.dim(other), other, rank) * strides[other];
  }
  return flat;
}

Expr take_along(Expr x, int axis, Expr indices) {
  return x.flat().take(0, flat_positions(x.shape(), axis, indices));
}

Expr true_positions(Expr mask) {
  Region& region = mask.region();
  const Expr ones = mask.cast(DataType::int64);
  const Dim count = read_count(ones.sum({0}));
  if (is_claimed(region, op::NonZero{count}, {mask}))
    return emit(op::NonZero{count}, {mask}).flat();
  // The false elements all go to a spare place at the end.
  const Expr places = select(mask, ones.running(ReduceKind::sum, 0) - 1, count);
  return scatter_rows(region.zeros(DataType::int64, {count + 1}), places,
                      region.positions(mask.dim(0)))
      .slice(0, 0, count);
}

Expr scatter_rows(Expr data, Expr rows, Expr updates, std::optional<ReduceKind> combine) {
  const Dim width = data.count(1, data.rank());
  return emit(op::Scatter{combine}, {data.reshape({data.dim(0), width}), rows.flat(),
                                     updates.reshape({rows.count(), width})})
      .reshape(data.shape());
}

}  // namespace tinforge::importer
