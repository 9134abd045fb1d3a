#pragma once

#include <vector>

#include "backends/cpu/simd/chain.hpp"
#include "ir/program.hpp"

namespace tinforge::cpu {

/// Whether a chain can compute the step.
bool has_link(const Program& program, const Instruction& step);

/// The links that compute such steps in their order, where tile i holds the values of step i. They
/// write the tiles of those that are `stored`.
std::vector<Link> write_chain(const Program& program, const std::vector<int>& steps,
                              const std::vector<bool>& stored);

}  // namespace tinforge::cpu
