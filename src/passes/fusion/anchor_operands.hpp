#pragma once

#include "passes/pipeline.hpp"
#include "passes/view.hpp"

// What an anchor reads where it lies, and what is stored for it first.
namespace tinforge {

/// Whether a program can compute it.
bool is_fusible(const Op& operation);

/// Whether an anchor can read its input with these strides.
bool takes_strides(const Node& anchor, std::size_t input, const Shape& strides,
                   const Capabilities& capabilities);
/// For the view of `x`, which has strides. No anchor takes a negative one.
bool may_walk_backwards(Value x, const View& view);

/// Only a library takes a transposed left operand, and then applies no epilogue. This says whether
/// a program should store `base` the right way round instead.
bool wants_whole_rows(const Node& anchor, Value base, const PassOptions& options);

/// Whether it is a bias for each head, looked up by positions that take a logarithm, and so are
/// stored anyway. All layers and the whole batch share it, so it is stored too.
bool is_small_lookup(const Node& node, const PassOptions& options);

/// Libraries read the stride of an axis of size 1 too, so it gets one that a matrix could have.
void settle_unit_axes(Operand& matrix);

}  // namespace tinforge
