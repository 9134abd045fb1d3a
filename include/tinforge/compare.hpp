#pragma once

#include <cstdint>
#include <optional>

#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// An element is outside it if |candidate - reference| > atol + rtol * |reference|.
struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

/// Measures of a difference, with no verdict. Those that do not apply are unset, as all measures of
/// floats are if either side holds a NaN or an infinity.
struct OutputComparison {
  std::optional<std::int64_t> candidate_nonfinite_count;
  std::optional<std::int64_t> reference_nonfinite_count;
  std::optional<double> max_absolute_error;
  std::optional<double> relative_l2_error;  ///< Unset if the reference is all zeros.
  std::optional<double> cosine_similarity;  ///< Unset if either is.
  std::optional<std::int64_t> outside_tolerance_count;
  std::optional<double> outside_tolerance_fraction;
  std::optional<std::int64_t> mismatch_count;  ///< For integers and booleans.
  std::optional<double> mismatch_fraction;
};

/// Both must have one non-empty shape and be of one kind: floats, integers or booleans.
OutputComparison compare_outputs(const Tensor& candidate, const Tensor& reference,
                                 std::optional<Tolerance> tolerance = std::nullopt);

}  // namespace tinforge

#pragma GCC visibility pop
