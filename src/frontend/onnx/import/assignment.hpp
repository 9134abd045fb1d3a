#pragma once

#include <optional>

#include "frontend/expr.hpp"

namespace tinforge::importer {

/// A scatter as the assignment `data[a:b, ..., c:d:e] = updates` that it was exported from, if its
/// indices form such a grid. `indices` has one tensor for each of the data's first axes.
std::optional<Expr> assign_to_slice(Expr data, const Exprs& indices, Expr updates,
                                    std::optional<ReduceKind> combine);

/// A ScatterND as the assignment `data[mask] = updates` that it was exported from, if that needs no
/// position for each element.
std::optional<Expr> assign_where(Expr data, Expr indices, Expr updates);

}  // namespace tinforge::importer
