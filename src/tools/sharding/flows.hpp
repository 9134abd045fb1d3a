#pragma once

#include <vector>

#include "tools/sharding/facts.hpp"

namespace tinforge {

inline constexpr int kMixes = -1;

/// For each axis of each of a node's inputs, the axis of its outputs that it flows to, position by
/// position. An axis along which positions meet has kMixes. Sizes of 1 are broadcast.
using Flows = std::vector<Axes>;

/// A node that has no rule here mixes every axis, which is always safe.
Flows flows_of(const edit::Node& node, const TensorFacts& facts, std::int64_t opset);

}  // namespace tinforge
