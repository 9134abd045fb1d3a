#pragma once

#include <optional>
#include <string>

#include "base/tensor.hpp"
#include "tinforge/compare.hpp"

namespace tinforge {

/// When two runners agree on an output.
struct Rule {
  /// Polygraphy's: no element may exceed both limits, and any NaN or infinity fails. Without it,
  /// the relative L2 error counts, integers must be equal, and so must NaNs and infinities.
  std::optional<Tolerance> elementwise;
  double relative_l2 = 0;
};

struct Verdict {
  bool passed;
  std::string detail;
  /// Over the elements that are finite on both sides.
  double max_absolute_error = 0;
  double relative_l2_error = 0;
};

Verdict judge(const Tensor& candidate, const Tensor& reference, const Rule& rule);

struct Statistics {
  double min;
  double max;
  double mean;
};

/// Nothing for a tensor that is empty, or of a type that has no arithmetic.
std::optional<Statistics> statistics_of(const Tensor& tensor);

}  // namespace tinforge
