#include "tools/compare/compare.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "tools/compare/pairs.hpp"

namespace tinforge {
namespace {

template <class Sum>
void add_up(const Tensor& candidate, const Tensor& reference, Tolerance tolerance,
            Difference& total) {
  Sum candidate_squares = 0;
  Sum reference_squares = 0;
  Sum error_squares = 0;
  Sum absolute_errors = 0;
  Sum dot = 0;
  Sum largest = 0;
  std::int64_t outside = 0;
  for_each_pair<double>(candidate, reference, [&](Sum c, Sum r) {
    if (!std::isfinite(c) || !std::isfinite(r)) {
      const int nans = std::isnan(c) + std::isnan(r);
      total.candidate_nonfinite += std::isfinite(c) ? 0 : 1;
      total.reference_nonfinite += std::isfinite(r) ? 0 : 1;
      total.unlike_nonfinite += c == r || nans == 2 ? 0 : 1;
      total.lone_nans += nans == 1 ? 1 : 0;
      total.paired_nans += nans == 2 ? 1 : 0;
      return;
    }
    const Sum error = std::abs(c - r);
    candidate_squares += c * c;
    reference_squares += r * r;
    error_squares += error * error;
    absolute_errors += error;
    dot += c * r;
    largest = std::max(largest, error);
    outside += error > tolerance.atol + tolerance.rtol * std::abs(r) ? 1 : 0;
  });
  total.candidate_squares = candidate_squares;
  total.reference_squares = reference_squares;
  total.error_squares = error_squares;
  total.absolute_errors = absolute_errors;
  total.dot = dot;
  total.largest_error = static_cast<double>(largest);
  total.outside_tolerance = outside;
}

std::string_view kind_of(DataType type) {
  if (is_opaque(type)) fail<InputError>("{} tensors cannot be compared", type);
  return is_float(type) ? "floats" : is_integer(type) ? "integers" : "booleans";
}

}  // namespace

Difference::Difference(const Tensor& candidate, const Tensor& reference, Tolerance tolerance) {
  const bool is_wide =
      candidate.type() == DataType::float64 || reference.type() == DataType::float64;
  (is_wide ? add_up<long double> : add_up<double>)(candidate, reference, tolerance, *this);
}

double Difference::relative_l2() const {
  return error_squares == 0 ? 0 : static_cast<double>(std::sqrt(error_squares / reference_squares));
}

double Difference::error() const { return unlike_nonfinite > 0 ? INFINITY : relative_l2(); }

long double Difference::norm_product() const {
  return std::sqrt(candidate_squares * reference_squares);
}

std::int64_t count_mismatches(const Tensor& a, const Tensor& b) {
  // The same bits are different numbers if one side is a uint64 and their top bit is set.
  const bool signs_differ = (a.type() == DataType::uint64) != (b.type() == DataType::uint64);
  std::int64_t count = 0;
  for_each_pair<std::int64_t>(a, b, [&](std::int64_t left, std::int64_t right) {
    count += left != right || (signs_differ && left < 0) ? 1 : 0;
  });
  return count;
}

OutputComparison compare_outputs(const Tensor& candidate, const Tensor& reference,
                                 std::optional<Tolerance> tolerance) {
  if (candidate.shape() != reference.shape() || candidate.size() == 0) {
    fail<InputError>("shapes {} and {} must be equal and not empty", to_string(candidate.shape()),
                     to_string(reference.shape()));
  }
  if (kind_of(candidate.type()) != kind_of(reference.type())) {
    fail<InputError>("cannot compare {} with {}", kind_of(candidate.type()),
                     kind_of(reference.type()));
  }
  const auto is_valid = [](double limit) { return std::isfinite(limit) && limit >= 0; };
  if (tolerance && !(is_valid(tolerance->atol) && is_valid(tolerance->rtol))) {
    fail<InputError>("tolerances must be finite and not negative");
  }
  const auto share = [&](std::int64_t count) {
    return static_cast<double>(count) / static_cast<double>(candidate.size());
  };
  OutputComparison result;
  if (!is_float(candidate.type())) {
    result.mismatch_count = count_mismatches(candidate, reference);
    result.mismatch_fraction = share(*result.mismatch_count);
    return result;
  }
  const Difference sums(candidate, reference, tolerance.value_or(Tolerance()));
  result.candidate_nonfinite_count = sums.candidate_nonfinite;
  result.reference_nonfinite_count = sums.reference_nonfinite;
  if (sums.candidate_nonfinite + sums.reference_nonfinite > 0) return result;
  result.max_absolute_error = sums.largest_error;
  if (sums.reference_squares > 0) result.relative_l2_error = sums.relative_l2();
  if (sums.reference_squares > 0 && sums.candidate_squares > 0) {
    result.cosine_similarity =
        std::clamp(static_cast<double>(sums.dot / sums.norm_product()), -1.0, 1.0);
  }
  if (tolerance) {
    result.outside_tolerance_count = sums.outside_tolerance;
    result.outside_tolerance_fraction = share(*result.outside_tolerance_count);
  }
  return result;
}

std::vector<std::int64_t> error_histogram(const Tensor& candidate, const Tensor& reference) {
  constexpr std::array kLimits = {1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3,
                                  1e-2, 1e-1, 1e0,  1e1,  1e2,  1e3};
  std::vector<std::int64_t> counts(kLimits.size() + 3);
  for_each_pair<double>(candidate, reference, [&](double c, double r) {
    const double error = std::abs(c - r);
    ++counts[c == r ? 0
             : !std::isfinite(error)
                 ? counts.size() - 1
                 : 1 + (std::ranges::upper_bound(kLimits, error) - kLimits.begin())];
  });
  return counts;
}

double quantile_of(std::vector<double>& values, double share) {
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<std::int64_t>(position);
  std::ranges::nth_element(values, below);
  const double fraction = position - std::floor(position);
  if (fraction == 0) return *below;
  const double above = *std::min_element(below + 1, values.end());
  return above == *below ? above : *below + (above - *below) * fraction;
}

std::optional<Statistics> statistics_of(const Tensor& tensor) {
  if (tensor.size() == 0 || is_opaque(tensor.type())) return std::nullopt;
  Statistics found{INFINITY, -INFINITY};
  std::int64_t at = 0;
  for_each_pair<double>(tensor, tensor, [&](double value, double /*same*/) {
    if (value < found.min) std::tie(found.min, found.min_at) = std::pair(value, at);
    if (value > found.max) std::tie(found.max, found.max_at) = std::pair(value, at);
    found.mean += value;
    found.mean_magnitude += std::abs(value);
    found.nans += std::isnan(value) ? 1 : 0;
    found.infinities += std::isinf(value) ? 1 : 0;
    ++at;
  });
  found.mean /= static_cast<double>(tensor.size());
  found.mean_magnitude /= static_cast<double>(tensor.size());
  return found;
}

Spread spread_of(const Tensor& tensor, double mean) {
  std::vector<double> values = to_vector<double>(tensor);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {squares / static_cast<double>(values.size()), quantile_of(values, 0.5),
          quantile_of(values, 0.9), quantile_of(values, 0.95), quantile_of(values, 0.99)};
}

ValueHistogram value_histogram(const Tensor& tensor, int bins) {
  std::vector<double> values = to_vector<double>(tensor);
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return {0, 1.0 / bins, Ints(bins)};
  auto [low, high] = std::ranges::minmax(values);
  if (low == high) std::tie(low, high) = std::pair(low - 0.5, high + 0.5);
  ValueHistogram histogram{low, high / bins - low / bins, Ints(bins)};
  for (const double value : values) {
    // fmin passes over the NaN that a step too small for the values gives.
    ++histogram.counts[static_cast<int>(std::fmin((value - low) / histogram.step, bins - 1))];
  }
  return histogram;
}

}  // namespace tinforge
