#pragma once

#include "frontend/region.hpp"

/// Decompositions that operators of several families share.
namespace tinforge::importer {

Expr softplus(Expr x);
/// x * sigmoid(alpha * x).
Expr silu(Expr x, double alpha = 1);
/// exp(x) - 1, with its digits near 0.
Expr exp_minus_one(Expr x);
Expr elu(Expr x, double alpha);
Expr leaky_relu(Expr x, Operand slope);
Expr hard_sigmoid(Expr x, double alpha, double beta);
Expr log_softmax(Expr x, int axis);
/// Over the axes from `first_axis` on. `bias` may be empty.
Expr layer_norm(Expr x, int first_axis, double epsilon, bool centered, Expr scale, Expr bias);
/// The p-norm, keeping the axes. No power overflows or vanishes, so the type may be wider than x's.
Expr lp_norm(Expr x, const Axes& axes, double p);
/// Integers in 64 bits, and floats in 32 or more.
Expr widened_for_sum(Expr x);
/// The mean in x's type, even where the sum does not fit it.
Expr average(Expr x, const Axes& axes);
/// x * weight, and 0 where the weight is 0, whatever `x` is there.
Expr weighted(Expr x, Expr weight);
/// Keys' cubic convolution kernel, at a distance that is not negative.
Expr cubic_weight(Expr distance, double a);
/// As NumPy's, for vectors too.
Expr general_matmul(Expr a, Expr b);

/// `bias` may be empty.
inline Expr plus(Expr x, Expr bias) { return bias ? x + bias : x; }

/// Integers as int64, for indices that cannot count from the end: `checked` refuses negative ones.
Expr from_front(Expr indices);
/// The user's lengths as int64. One that is not from 0 to `most` makes the run fail.
Expr checked_lengths(Expr lengths, const Dim& most);

/// Cuts an axis into parts, whose sizes must add up to it.
Exprs split_by(Expr x, int axis, const Shape& sizes);
/// The position of the first or last extreme, keeping the axis. NaN beats any number.
Expr extreme_position(Expr x, ReduceKind kind, int axis, bool takes_last = false);
/// Like `take`, but element by element: `indices` has the rank of `x` and the result's shape.
Expr take_along(Expr x, int axis, Expr indices);
/// Where those elements are in the flattened tensor of that shape.
Expr flat_positions(const Shape& shape, int axis, Expr indices);
/// The positions of the true elements of a vector, whose number is read at run time.
Expr true_positions(Expr mask);
/// Puts `updates` [m,...] into `rows` [m] of `data` [n,...]. The rows are in range.
Expr scatter_rows(Expr data, Expr rows, Expr updates, std::optional<ReduceKind> combine = {});

}  // namespace tinforge::importer
