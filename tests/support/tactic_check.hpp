#pragma once

#include "backends/backend.hpp"
#include "support/cases.hpp"

namespace tinforge::test {

/// Runs every candidate tactic of every layer of the case, at each of its sizes, against the
/// reference tactic on the same data. Outputs and scratch memory start poisoned, and all memory
/// lies between guard bytes. Returns a description of each fault.
std::vector<std::string> check_tactics(const Case& test_case, Backend& backend);

/// How far a result that went through `type` may be off, relative to its magnitude.
double rounding_allowance(DataType type);

}  // namespace tinforge::test
