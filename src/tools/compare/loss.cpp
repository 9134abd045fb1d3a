#include "tools/compare/loss.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "tools/compare/compare.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::string_view, 6> kNames{"l0", "l1", "l2", "lInf", "cos", "relative"};

double loss_of(const Tensor& output, const Tensor& expected, const AccuracyRule& rule) {
  if (output.size() != expected.size()) return HUGE_VAL;
  if (output.size() == 0) return 0;
  const Difference sums(output, expected, {.atol = rule.atol, .rtol = rule.rtol});
  if (sums.lone_nans > 0 || (sums.paired_nans > 0 && rule.kind != LossKind::relative)) return NAN;
  if (sums.unlike_nonfinite > 0 && rule.kind != LossKind::l0) {
    return rule.kind == LossKind::cosine ? NAN : HUGE_VAL;
  }
  const auto mean = [&](long double sum) { return static_cast<double>(sum / output.size()); };
  switch (rule.kind) {
    case LossKind::l0: return mean(sums.outside_tolerance + sums.unlike_nonfinite);
    case LossKind::l1: return mean(sums.absolute_errors);
    case LossKind::l2: return mean(sums.error_squares);
    case LossKind::l_inf: return sums.largest_error;
    case LossKind::relative: return sums.relative_l2();
    case LossKind::cosine: break;
  }
  const long double norms = sums.norm_product();
  return norms < 1e-12 ? 1 : std::max(1 - static_cast<double>(sums.dot / norms), 0.0);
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
