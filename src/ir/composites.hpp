#pragma once

#include "ir/builder.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Builds a composite out of core ops. 16-bit floats are
/// computed in float32.
Value decompose(Builder& builder, const Op& composite, const Values& inputs);

/// What is added to attention's scores or, where `replaces` is true, takes their place.
struct Mask {
  Value values;
  Value replaces;  ///< May be empty.
};
/// To and from Attention's operand, which is float32 or a kSelectingMask.
Value pack_mask(Builder& builder, const Mask& mask);
Mask unpack_mask(Builder& builder, Value mask);

}  // namespace tinforge

#pragma GCC visibility pop
