#include "tools/compare/loss.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::string_view, 6> kNames{"l0", "l1", "l2", "lInf", "cos", "relative"};

struct Sums {
  double outside = 0;
  double absolute = 0;
  double squared = 0;
  double greatest = 0;
  double dot = 0;
  double actual_squared = 0;
  double reference_squared = 0;

  void add(double actual, double reference, const AccuracyRule& rule) {
    const double error = std::abs(actual - reference);
    if (std::isinf(error) || error > rule.atol + rule.rtol * std::abs(reference)) ++outside;
    absolute += error;
    squared += error * error;
    greatest = std::max(greatest, error);
    dot += actual * reference;
    actual_squared += actual * actual;
    reference_squared += reference * reference;
  }
};

// Types that no kernel computes in are compared by their codes.
std::vector<double> values_of(const Tensor& tensor) {
  return to_vector<double>(is_opaque(tensor.type()) ? byte_tensor(bytes_of(tensor), {}) : tensor);
}

double loss_of(const Tensor& output, const Tensor& expected, const AccuracyRule& rule) {
  if (output.size() != expected.size()) return HUGE_VAL;
  if (output.size() == 0) return 0;
  const std::vector<double> actual = values_of(output);
  const std::vector<double> reference = values_of(expected);
  Sums sums;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const int nans = std::isnan(actual[i]) + std::isnan(reference[i]);
    if (nans == 2 && rule.kind == LossKind::relative) continue;
    if (nans > 0) return NAN;
    if (std::isinf(actual[i]) && actual[i] == reference[i]) continue;
    sums.add(actual[i], reference[i], rule);
  }
  const auto count = static_cast<double>(actual.size());
  const double norms = std::sqrt(sums.actual_squared) * std::sqrt(sums.reference_squared);
  switch (rule.kind) {
    case LossKind::l0: return sums.outside / count;
    case LossKind::l1: return sums.absolute / count;
    case LossKind::l2: return sums.squared / count;
    case LossKind::l_inf: return sums.greatest;
    case LossKind::cosine: return norms < 1e-12 ? 1 : std::max(1 - sums.dot / norms, 0.0);
    case LossKind::relative: break;
  }
  return sums.squared == 0 ? 0 : std::sqrt(sums.squared / sums.reference_squared);
}

}  // namespace

std::string_view name_of(LossKind kind) { return kNames.at(static_cast<std::size_t>(kind)); }

LossKind parse_loss_kind(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end())
    fail<InputError>("'{}' is not one of {}", name, fmt::join(kNames, ", "));
  return static_cast<LossKind>(found - kNames.begin());
}

double storable(double loss) {
  return std::isfinite(loss) ? loss : std::numeric_limits<double>::max();
}

Losses losses_of(const TensorMap& outputs, const TensorMap& references, const AccuracyRule& rule) {
  Losses losses;
  for (const auto& [name, reference] : references) {
    losses[name] = loss_of(outputs.at(name), reference, rule);
  }
  return losses;
}

void keep_worst(Losses& worst, const Losses& more) {
  for (const auto& [name, loss] : more) {
    double& kept = worst[name];
    if (std::isnan(loss) || loss > kept) kept = loss;
  }
}

}  // namespace tinforge
