#include "tools/compare/rules.hpp"

#include <cmath>
#include <limits>
#include <unordered_map>

#include "base/error.hpp"
#include "tools/compare/by_name.hpp"
#include "tools/compare/compare.hpp"
#include "tools/compare/pairs.hpp"

namespace tinforge {
namespace {

constexpr double kDefaultTolerance = 1e-5;
constexpr double kDefaultQuantile = 0.99;
constexpr double kMostDistance = 1e-5;
constexpr double kLeastCosine = 0.997;
constexpr double kLeastPeakDecibels = 30;
constexpr double kLeastDecibels = 20;

struct Finding {
  bool passed;
  std::string detail;
};

// Visits each absolute and relative difference, as NumPy computes them in `Real`.
template <class Real>
void for_each_error(const Tensor& a, const Tensor& b, bool infinities_equal, const auto& visit) {
  if (is_float(a.type()) || is_float(b.type())) {
    const Real for_zero = is_float(b.type()) ? Real(std::numeric_limits<double>::epsilon()) : 0;
    for_each_pair<double>(a, b, [&](Real left, Real right) {
      const Real error = infinities_equal && left == right ? 0 : std::abs(left - right);
      visit(error, error / (right == 0 ? for_zero : std::abs(right)));
    });
    return;
  }
  const auto exact = [](std::int64_t bits, const Tensor& tensor) -> long double {
    if (tensor.type() == DataType::uint64) return static_cast<std::uint64_t>(bits);
    return bits;
  };
  for_each_pair<std::int64_t>(a, b, [&](std::int64_t left, std::int64_t right) {
    const auto error = static_cast<Real>(std::abs(exact(left, a) - exact(right, b)));
    visit(error, error / static_cast<Real>(std::abs(exact(right, b))));
  });
}

// One figure for a stream of errors. A NaN among them makes it NaN.
class Summary {
 public:
  explicit Summary(ErrorStatistic statistic) : statistic_(statistic) {}

  void add(double error) {
    sum_ += error;
    largest_ = std::max(largest_, error);
    ++count_;
    if (statistic_ >= ErrorStatistic::median) all_.push_back(error);
  }

  double figure(double quantile) {
    if (count_ == 0 || std::isnan(sum_)) return sum_;
    if (statistic_ == ErrorStatistic::max) return largest_;
    if (statistic_ == ErrorStatistic::mean) return sum_ / static_cast<double>(count_);
    return quantile_of(all_, statistic_ == ErrorStatistic::median ? 0.5 : quantile);
  }

 private:
  ErrorStatistic statistic_;
  double sum_ = 0;
  double largest_ = 0;
  std::int64_t count_ = 0;
  std::vector<double> all_;
};

template <class Real>
Finding judge_simply(const std::string& name, const Tensor& a, const Tensor& b,
                     const CompareOptions& options) {
  const double atol = setting_for(options.atol, name).value_or(kDefaultTolerance);
  const double rtol = setting_for(options.rtol, name).value_or(kDefaultTolerance);
  const auto exceeds = [most = Real(atol), most_relative = Real(rtol)](Real error, Real relative) {
    return !(error <= most) && !(relative <= most_relative);
  };
  const auto statistic = setting_for(options.statistic, name).value_or(ErrorStatistic::elemwise);
  if (statistic == ErrorStatistic::elemwise) {
    std::int64_t count = 0;
    for_each_error<Real>(a, b, options.infinities_equal,
                         [&](Real error, Real relative) { count += exceeds(error, relative); });
    return {count == 0, fmt::format("{} of {} elements exceed both atol {:g} and rtol {:g}", count,
                                    a.size(), atol, rtol)};
  }
  Summary errors(statistic);
  Summary relatives(statistic);
  for_each_error<Real>(a, b, options.infinities_equal, [&](Real error, Real relative) {
    errors.add(error);
    relatives.add(relative);
  });
  const double quantile = setting_for(options.quantile, name).value_or(kDefaultQuantile);
  if (!(quantile >= 0 && quantile <= 1)) fail<InputError>("a quantile must be from 0 to 1");
  const double error = errors.figure(quantile);
  const double relative = relatives.figure(quantile);
  return {!exceeds(Real(error), Real(relative)),
          fmt::format("{} error {:.5g} (atol {:g}), relative {:.5g} (rtol {:g})",
                      std::array{"", "max", "mean", "median", "quantile"}[int(statistic)], error,
                      atol, relative, rtol)};
}

bool computes_in_float32(DataType a, DataType b) {
  return is_float(a) && is_float(b) && a != DataType::float64 && b != DataType::float64;
}

Finding judge_indices(const Tensor& a, const Tensor& b, std::int64_t tolerance) {
  const std::vector<double> found = to_vector<double>(a);
  const std::vector<double> wanted = to_vector<double>(b);
  const std::int64_t length = a.shape().empty() ? 1 : a.shape().back();
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < a.size(); row += length) {
    std::unordered_map<double, std::int64_t> first_place;
    for (std::int64_t i = 0; i < length - tolerance; ++i) {
      if (found[row + i] == wanted[row + i]) continue;
      for (std::int64_t j = first_place.empty() ? 0 : length; j < length; ++j) {
        if (!std::isnan(wanted[row + j])) first_place.try_emplace(wanted[row + j], j);
      }
      const auto place = first_place.find(found[row + i]);
      count += place == first_place.end() || std::abs(place->second - i) > tolerance;
    }
  }
  return {count == 0, fmt::format("{} of {} values are missing or more than {} places away", count,
                                  a.size(), tolerance)};
}

Finding judge_norm(const Tensor& a, const Tensor& b, const Difference& sums, double limit) {
  if (a.type() != b.type()) return {false, fmt::format("{} is not {}", a.type(), b.type())};
  if (!is_float(a.type())) {
    const std::int64_t count = count_mismatches(a, b);
    return {count == 0, fmt::format("{} of {} elements differ", count, a.size())};
  }
  if (sums.unlike_nonfinite > 0) {
    return {false,
            fmt::format("{} elements are NaN or infinite on only one side", sums.unlike_nonfinite)};
  }
  if (is_all_nan(b)) return {false, "all its values are NaN, and all the reference's"};
  if (is_half(b.type())) limit = std::max(limit, b.type() == DataType::bfloat16 ? 1e-1 : 3e-2);
  return {sums.relative_l2() <= limit,
          fmt::format("relative L2 error {:.1e} (limit {:.0e}), largest difference {:.1e}",
                      sums.relative_l2(), limit, sums.largest_error)};
}

Finding judge_distance(const Difference& sums) {
  const auto distance = static_cast<double>(std::sqrt(sums.error_squares));
  const double cosine = distance == 0 ? 1 : static_cast<double>(sums.dot / sums.norm_product());
  return {distance <= kMostDistance && cosine >= kLeastCosine,
          fmt::format("L2 distance {:.5g}, cosine similarity {:.5g}", distance, cosine)};
}

Finding judge_quality(const Tensor& a, const Difference& sums) {
  if (sums.error_squares == 0) return {true, "there is no noise"};
  const auto noise = static_cast<double>(sums.error_squares / a.size());
  const double largest = statistics_of(a).value_or(Statistics()).max;
  const double peak = 20 * std::log10(largest) - 10 * std::log10(noise);
  const double ratio =
      10 * std::log10(static_cast<double>(sums.candidate_squares / sums.error_squares));
  return {peak >= kLeastPeakDecibels && ratio >= kLeastDecibels,
          fmt::format("PSNR {:.4g} dB, SNR {:.4g} dB", peak, ratio)};
}

Finding apply_rule(const std::string& name, const Tensor& a, const Tensor& b,
                   const Difference& sums, const CompareOptions& options) {
  switch (options.rule) {
    case CompareRule::simple:
      return computes_in_float32(a.type(), b.type()) ? judge_simply<float>(name, a, b, options)
                                                     : judge_simply<double>(name, a, b, options);
    case CompareRule::indices:
      return judge_indices(a, b, setting_for(options.index_tolerance, name).value_or(0));
    case CompareRule::relative_l2: return judge_norm(a, b, sums, options.max_error);
    case CompareRule::distance:
    case CompareRule::quality: break;
  }
  if (sums.candidate_nonfinite + sums.reference_nonfinite > 0) {
    return {false, "there are NaNs or infinities"};
  }
  return options.rule == CompareRule::distance ? judge_distance(sums) : judge_quality(a, sums);
}

}  // namespace

bool is_all_nan(const Tensor& tensor) {
  if (tensor.size() == 0 || !is_float(tensor.type())) return false;
  // The first element nearly always settles it.
  const Tensor first(tensor.type(), {1}, const_cast<void*>(tensor.data()));
  const auto nans_in = [](const Tensor& part) {
    return statistics_of(part).value_or(Statistics()).nans;
  };
  return nans_in(first) == 1 && nans_in(tensor) == tensor.size();
}

OutputVerdict judge(const std::string& name, const Tensor& candidate, const Tensor& reference,
                    const CompareOptions& options) {
  const Difference sums(candidate, reference);
  auto [passed, detail] = apply_rule(name, candidate, reference, sums, options);
  return {name, name, passed, std::move(detail), sums.largest_error, sums.relative_l2()};
}

}  // namespace tinforge
