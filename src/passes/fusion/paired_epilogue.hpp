#pragma once

#include <optional>

#include "ir/program.hpp"

namespace tinforge {

/// As `as_epilogue`, for a program that needs several axes for the columns of the matrix `result`,
/// and that may read each column's partner too (see Program::pair_distance).
std::optional<Program> as_paired_epilogue(Program program, int input, const Shape& result);

}  // namespace tinforge
