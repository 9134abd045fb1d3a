#include "toolkit/compare.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/convert.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kBlock = 1024;

// The narrow formats are compared by their bits.
DataType readable(DataType type) { return is_opaque(type) ? DataType::uint8 : type; }

template <class Wide>
void for_each_pair(const Tensor& a, const Tensor& b, const auto& visit) {
  std::array<Wide, kBlock> left{};
  std::array<Wide, kBlock> right{};
  for (std::int64_t done = 0; done < a.size(); done += kBlock) {
    const std::int64_t count = std::min(kBlock, a.size() - done);
    for (const auto& [tensor, block] : {std::pair(&a, &left), std::pair(&b, &right)}) {
      load_elements(readable(tensor->type()),
                    static_cast<const char*>(tensor->data()) + done * width_of(tensor->type()),
                    count, block->data());
    }
    for (std::int64_t i = 0; i < count; ++i) visit(left[i], right[i]);
  }
}

// Over the finite pairs. A long double holds the square of any double.
struct Sums {
  long double candidate_squares = 0;
  long double reference_squares = 0;
  long double error_squares = 0;
  long double products = 0;
  double largest_error = 0;
  std::int64_t candidate_nonfinite = 0;
  std::int64_t reference_nonfinite = 0;
  std::int64_t unlike_nonfinite = 0;

  Sums(const Tensor& candidate, const Tensor& reference) {
    for_each_pair<double>(candidate, reference, [&](double c, double r) { add(c, r); });
  }

  void add(long double c, long double r) {
    if (!std::isfinite(c) || !std::isfinite(r)) {
      candidate_nonfinite += std::isfinite(c) ? 0 : 1;
      reference_nonfinite += std::isfinite(r) ? 0 : 1;
      unlike_nonfinite += c == r || (std::isnan(c) && std::isnan(r)) ? 0 : 1;
      return;
    }
    candidate_squares += c * c;
    reference_squares += r * r;
    error_squares += (c - r) * (c - r);
    products += c * r;
    largest_error = std::max(largest_error, static_cast<double>(std::abs(c - r)));
  }

  double relative_l2() const {
    return error_squares == 0 ? 0
                              : static_cast<double>(std::sqrt(error_squares / reference_squares));
  }
};

template <class Wide>
std::int64_t count_pairs(const Tensor& a, const Tensor& b, const auto& matches) {
  std::int64_t count = 0;
  for_each_pair<Wide>(a, b, [&](Wide left, Wide right) { count += matches(left, right) ? 1 : 0; });
  return count;
}

std::int64_t count_mismatches(const Tensor& a, const Tensor& b) {
  // The same bits are different numbers if one side is a uint64 and their top bit is set.
  const bool signs_differ = (a.type() == DataType::uint64) != (b.type() == DataType::uint64);
  return count_pairs<std::int64_t>(a, b, [&](std::int64_t left, std::int64_t right) {
    return left != right || (signs_differ && left < 0);
  });
}

std::string_view kind_of(DataType type) {
  if (is_opaque(type)) fail<InputError>("{} tensors cannot be compared", type);
  return is_float(type) ? "floats" : is_integer(type) ? "integers" : "booleans";
}

}  // namespace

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
  const Sums sums(candidate, reference);
  result.candidate_nonfinite_count = sums.candidate_nonfinite;
  result.reference_nonfinite_count = sums.reference_nonfinite;
  if (sums.candidate_nonfinite + sums.reference_nonfinite > 0) return result;
  result.max_absolute_error = sums.largest_error;
  if (sums.reference_squares > 0) result.relative_l2_error = sums.relative_l2();
  if (sums.reference_squares > 0 && sums.candidate_squares > 0) {
    const long double norms = std::sqrt(sums.candidate_squares * sums.reference_squares);
    result.cosine_similarity = std::clamp(static_cast<double>(sums.products / norms), -1.0, 1.0);
  }
  if (tolerance) {
    result.outside_tolerance_count =
        count_pairs<double>(candidate, reference, [&](long double c, long double r) {
          return std::abs(c - r) > tolerance->atol + tolerance->rtol * std::abs(r);
        });
    result.outside_tolerance_fraction = share(*result.outside_tolerance_count);
  }
  return result;
}

Verdict judge(const Tensor& candidate, const Tensor& reference, const Rule& rule) {
  if (candidate.shape() != reference.shape() || candidate.type() != reference.type()) {
    return {false, fmt::format("{}{} is not {}{}", candidate.type(), to_string(candidate.shape()),
                               reference.type(), to_string(reference.shape()))};
  }
  const Sums sums(candidate, reference);
  const auto verdict = [&](bool passed, std::string detail) {
    return Verdict{passed, std::move(detail), sums.largest_error, sums.relative_l2()};
  };
  if (const auto& limits = rule.elementwise) {
    const std::int64_t count = count_pairs<double>(candidate, reference, [&](double c, double r) {
      const double error = std::abs(c - r);
      const double scale = r == 0 ? std::numeric_limits<double>::epsilon() : std::abs(r);
      return !(error <= limits->atol || error / scale <= limits->rtol);
    });
    return verdict(count == 0, fmt::format("{} of {} elements exceed both atol {:g} and rtol {:g}",
                                           count, candidate.size(), limits->atol, limits->rtol));
  }
  if (!is_float(candidate.type())) {
    const std::int64_t count = count_mismatches(candidate, reference);
    return verdict(count == 0, fmt::format("{} of {} elements differ", count, candidate.size()));
  }
  if (sums.unlike_nonfinite > 0) {
    return verdict(false, fmt::format("{} elements are NaN or infinite on only one side",
                                      sums.unlike_nonfinite));
  }
  return verdict(sums.relative_l2() <= rule.relative_l2,
                 fmt::format("relative L2 error {:.1e} (limit {:.0e}), largest difference {:.1e}",
                             sums.relative_l2(), rule.relative_l2, sums.largest_error));
}

std::optional<Statistics> statistics_of(const Tensor& tensor) {
  if (tensor.size() == 0 || is_opaque(tensor.type())) return std::nullopt;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Statistics found{kInfinity, -kInfinity, 0};
  for_each_pair<double>(tensor, tensor, [&](double value, double /*same*/) {
    found = {std::min(found.min, value), std::max(found.max, value), found.mean + value};
  });
  found.mean /= static_cast<double>(tensor.size());
  return found;
}

}  // namespace tinforge
