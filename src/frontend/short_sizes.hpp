#pragma once

#include "frontend/expr.hpp"

namespace tinforge::importer {

/// The same tensor, with the size on that axis simplified. Each time that slices of one tensor are
/// joined again, its expression would otherwise double.
Expr with_simple_size(Expr x, int axis);

/// The same tensor, but a size that has grown long, in its shape or among its elements, is a symbol
/// that each run binds.
Expr with_short_sizes(Expr x);

}  // namespace tinforge::importer
