#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.hpp"
#include "tinforge/compare.hpp"

#pragma GCC visibility push(default)

/// Measures of tensors and of their differences.
namespace tinforge {

/// The one accumulator behind verdicts, `compare_outputs`, losses and the errors of layers. Its
/// sums are over the pairs of elements that are finite on both sides. The sizes must be equal.
struct Difference {
  Difference(const Tensor& candidate, const Tensor& reference, Tolerance tolerance = {});

  double relative_l2() const;
  /// The same, but infinite if a NaN or an infinity is on only one side.
  double error() const;
  /// Of the two norms.
  long double norm_product() const;

  // A long double holds the square of any double.
  long double candidate_squares = 0;
  long double reference_squares = 0;
  long double error_squares = 0;
  long double absolute_errors = 0;
  long double dot = 0;
  double largest_error = 0;
  /// Errors above `atol + rtol * |reference|`.
  std::int64_t outside_tolerance = 0;

  std::int64_t candidate_nonfinite = 0;
  std::int64_t reference_nonfinite = 0;
  /// Pairs that are neither two NaNs nor equal infinities; `lone_nans` are among them.
  std::int64_t unlike_nonfinite = 0;
  std::int64_t lone_nans = 0;
  std::int64_t paired_nans = 0;
};

/// For integers and booleans, exactly.
std::int64_t count_mismatches(const Tensor& a, const Tensor& b);

/// How many absolute errors are zero; below 1e-9, 1e-8 and so on to 1e3; larger; and not finite.
std::vector<std::int64_t> error_histogram(const Tensor& candidate, const Tensor& reference);

/// NumPy's linear rule. It reorders the values, of which none may be NaN.
double quantile_of(std::vector<double>& values, double share);

struct Statistics {
  /// Those of the values that are not NaN, with their flat positions.
  double min;
  double max;
  std::int64_t min_at = 0;
  std::int64_t max_at = 0;
  double mean = 0;
  double mean_magnitude = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
};

/// Nothing for a tensor that is empty, or of a type that has no arithmetic.
std::optional<Statistics> statistics_of(const Tensor& tensor);

struct Spread {
  double variance;
  double median;
  double p90;
  double p95;
  double p99;
};

/// For a tensor that has statistics, and only finite values.
Spread spread_of(const Tensor& tensor, double mean);

struct ValueHistogram {
  double low;
  double step;
  std::vector<std::int64_t> counts;
};

/// Of the finite values, in bins of one width.
ValueHistogram value_histogram(const Tensor& tensor, int bins);

}  // namespace tinforge

#pragma GCC visibility pop
