#pragma once

#include "ir/builder.hpp"

namespace tinforge {

/// Builds a composite out of core ops. 16-bit floats are
/// computed in float32.
Value decompose(Builder& builder, const Op& composite, const Values& inputs);

}  // namespace tinforge
