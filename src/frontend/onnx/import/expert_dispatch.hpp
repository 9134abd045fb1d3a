#pragma once

#include <functional>
#include <optional>

#include "frontend/expr.hpp"

namespace tinforge::importer {

/// Maps rows [m, input] to [m, output] for the expert of that number.
using Expert = std::function<Expr(std::int64_t, Expr)>;

/// Gives each row of `x` to the experts that `chosen` [row, k] names, and returns [row, k, width].
Expr dispatch(Expr x, Expr chosen, const Dim& expert_count, const Dim& width, const Expert& expert);

/// The matmul of vectors with matrices that are gathered from a few constant ones, which is how
/// PyTorch exports a mixture of experts. As written, it would copy a matrix for each token.
std::optional<Expr> matmul_by_experts(Expr left, Expr right);

}  // namespace tinforge::importer
