#pragma once

#include "tools/sharding/parts.hpp"

namespace tinforge {

/// Adds a node that reads or sets the shape of a split tensor, or returns false if it is no such
/// node or needs the whole tensor. All arithmetic on sizes still gives the unsharded model's
/// values: only the target of a reshape or a broadcast is changed, at the last moment.
bool add_shape_node(const edit::Node& node, const TensorFacts& facts, Parts& parts,
                    ShardWriter& writer);

}  // namespace tinforge
