#pragma once

#include <span>
#include <vector>

#include "backends/tactic.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Shortlist {
  /// A rough time for all the layers that it is for.
  double seconds;
  /// Within each family, the likeliest first.
  std::vector<TacticConfig> configs;
};

/// On any recent GPU, to within a few times.
double rough_seconds(const Layer& layer, const Sizes& sizes);

/// Drops the configs that promise least, until `most` need compiling. The first of each family
/// stays, so that the winner can be checked, and so do the libraries', which compile nothing.
void trim_shortlists(std::span<Shortlist> lists, std::size_t most);

}  // namespace tinforge

#pragma GCC visibility pop
