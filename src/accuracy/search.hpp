#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/precision/policy.hpp"

namespace tinforge {

/// A layer that could be widened, and what that would cost.
struct LowPrecisionLayer {
  std::string node;
  double cost;
};

struct WideningSearch {
  std::vector<LowPrecisionLayer> layers;
  Widening widening;
  double limit;
  /// Builds and runs the model with these widenings.
  std::function<double(const Widenings&)> error_with;
  std::function<void(std::size_t done, std::size_t total)> progress;
};

/// Adds few and cheap layers to `widenings`, so that the error is within the limit. If not even all
/// of them do that, it adds all, and returns false. It builds about a hundred times at most.
bool widen_fewest(const WideningSearch& search, Widenings& widenings);

}  // namespace tinforge
