#pragma once

#include <optional>

#include "ir/builder.hpp"
#include "ir/recipe.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The most elements of a tensor that is followed as sizes.
inline constexpr std::int64_t kMaxSizeValues = 128;

/// The elements of a small tensor of whole numbers, if they are known as sizes.
std::optional<Shape> known_sizes(Value value);
Shape to_sizes(const Tensor& tensor);
/// Computes a value, if it is foldable.
std::optional<Tensor> constant_value(Value value);
/// Adds the symbols of an op that the types of its results need not show.
void collect_attribute_symbols(const Op& operation, SymbolSet& symbols);
/// See Node::is_foldable.
bool is_foldable(const Op& operation, const Values& inputs, const TensorType& result);
/// What every Builder does at once: removes and merges views, and computes sizes and small
/// constants. Larger constants wait for the folding pass, after which only its results remain.
std::optional<Value> fold(Builder& builder, const Op& operation, const Values& inputs,
                          const TensorType& result);

}  // namespace tinforge

#pragma GCC visibility pop
