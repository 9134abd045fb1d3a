#pragma once

#include "passes/rewriter.hpp"

namespace tinforge {

/// A norm of a transposed or regrouped tensor, such as a group or instance norm once channels are
/// last, decomposed in the order of storage. It gives nothing where the plain formula does as well.
std::optional<Value> normalize_as_stored(Rewriter& r, op::Normalize normalize, Value x);

}  // namespace tinforge
