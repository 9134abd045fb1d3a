#pragma once

#include <vector>

#include "plugins/marshal.hpp"

namespace tinforge {

/// The types of the op's results, by its own rule, whose conditions go to `builder`. Throws
/// ModelError.
std::vector<TensorType> apply_shape_rule(const TinforgeOp& op, Builder& builder,
                                         const Values& inputs, const PluginAttributes& attributes);

}  // namespace tinforge
