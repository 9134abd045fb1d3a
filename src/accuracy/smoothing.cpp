#include "accuracy/smoothing.hpp"

#include <algorithm>
#include <cmath>

namespace tinforge {
namespace {

// A channel that the samples hardly used counts as giving this share of the most useful one's.
constexpr double kLeastChannelShare = 1e-3;
constexpr double kLeastWeightShare = 1e-6;

double squared(double x) { return x * x; }

// In proportion to the variance that rounding adds to the results. A product's bias makes up for
// what its weights' rounding does to the mean.
double noise_with(const std::vector<float>& divisors, const ChannelStatistics& channels,
                  std::span<const WeightSummary> matmuls) {
  const std::size_t count = divisors.size();
  double step = 0;
  double variance = 0;
  for (std::size_t c = 0; c < count; ++c) {
    step =
        std::max<double>(step, channels.peaks[c] / divisors[c] / (channels.has_negatives ? 1 : 2));
    variance += (channels.squares[c] - squared(channels.sums[c]) / channels.rows) / channels.rows /
                squared(divisors[c]);
  }
  double noise = 0;
  for (const WeightSummary& weights : matmuls) {
    for (std::size_t c = 0; c < count; ++c)
      noise += squared(step * divisors[c]) * weights.squares[c];
    for (std::size_t row = 0; row < weights.largest.size(); row += count) {
      float weight_step = 0;
      for (std::size_t c = 0; c < count; ++c)
        weight_step = std::max(weight_step, weights.largest[row + c] * divisors[c]);
      noise += squared(weight_step) * variance * static_cast<double>(weights.taps);
    }
  }
  return noise;
}

}  // namespace

void ChannelStatistics::add(std::span<const float> values) {
  for (std::size_t row = 0; row < values.size(); row += peaks.size(), ++rows) {
    for (std::size_t c = 0; c < peaks.size(); ++c) {
      const float value = values[row + c];
      peaks[c] = std::max(peaks[c], std::isnan(value) ? HUGE_VALF : std::abs(value));
      sums[c] += value;
      squares[c] += squared(value);
      has_negatives |= value < 0;
    }
  }
}

std::vector<float> choose_divisors(const ChannelStatistics& channels,
                                   std::span<const WeightSummary> matmuls) {
  const std::size_t count = channels.peaks.size();
  std::vector<double> weights(count);
  for (const WeightSummary& product : matmuls) {
    for (std::size_t row = 0; row < product.largest.size(); row += count) {
      for (std::size_t c = 0; c < count; ++c)
        weights[c] = std::max<double>(weights[c], product.largest[row + c]);
    }
  }
  const double least_weight = std::ranges::max(weights) * kLeastWeightShare;
  std::vector<double> effects;
  for (std::size_t c = 0; c < count; ++c) {
    weights[c] = std::max(weights[c], least_weight);
    effects.push_back(channels.peaks[c] * weights[c]);
  }
  const double greatest = std::ranges::max(effects);
  std::vector<float> best(count, 1);
  if (!std::isnormal(greatest)) return best;
  double least_noise = noise_with(best, channels, matmuls);
  // The share of each channel's effect that moves into its weights.
  for (const double strength : {0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9}) {
    std::vector<float> divisors;
    for (std::size_t c = 0; c < count; ++c) {
      const double share = std::max(effects[c] / greatest, kLeastChannelShare);
      divisors.push_back(static_cast<float>(std::pow(share, strength) / weights[c]));
    }
    const double noise = noise_with(divisors, channels, matmuls);
    if (!(noise < least_noise)) continue;
    least_noise = noise;
    best = std::move(divisors);
  }
  return best;
}

}  // namespace tinforge
