#pragma once

#include <vector>

#include "ir/layer.hpp"

namespace tinforge {

/// What can be told of a tensor's values without running the model, in rising order of concern for
/// storing them in 16 bits.
enum class Range : std::uint8_t {
  constant,    ///< From constants of moderate size alone.
  normalized,  ///< Divided by its own deviation, as a norm's result is.
  ordinary,    ///< Of the order of the model's other activations.
  unbounded,   ///< Made by squaring, summing or dividing, so it may be far larger than those.
  whole,       ///< From wide integers and constants alone, where each unit may matter.
  huge,        ///< Holds a constant that is too large, as a mask does.
};

/// The range of each buffer, where `largest` is the most that may be stored.
std::vector<Range> estimate_ranges(const LayerGraph& graph, double largest);

}  // namespace tinforge
