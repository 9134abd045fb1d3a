#pragma once

#include <vector>

#include "ir/program.hpp"

namespace tinforge::cpu {

/// Programs that together do the work of one at these sizes, each over a part of its loops in which
/// the bounds of pads and concatenations are decided. `program` comes from `with_explicit_casts`.
std::vector<Program> split_at_guards(const Program& program, const Sizes& sizes);

}  // namespace tinforge::cpu
