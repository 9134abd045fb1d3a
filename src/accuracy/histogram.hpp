#pragma once

#include <span>
#include <vector>

namespace tinforge {

/// Counts the magnitudes of an activation's values, to choose where to clip them.
class Histogram {
 public:
  static constexpr int kBins = 2048;

  explicit Histogram(float largest) : largest_(largest), counts_(kBins) {}

  /// `factors` has one for each channel, along the last axis. Zeros are exact at any scale, and do
  /// not count.
  void add(std::span<const float> values, std::span<const float> factors);

  /// The magnitude that `percent` of the values do not exceed.
  float percentile(double percent) const;
  /// The one at which 128 levels keep the most of the distribution, by Kullback-Leibler divergence.
  float least_divergent() const;

 private:
  double divergence(int kept) const;
  float edge(int bins) const { return largest_ * (static_cast<float>(bins) / kBins); }

  float largest_;
  std::vector<double> counts_;
};

}  // namespace tinforge
