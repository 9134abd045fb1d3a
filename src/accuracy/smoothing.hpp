#pragma once

#include <span>
#include <vector>

#include "passes/precision/quantize.hpp"

namespace tinforge {

/// What the samples have shown of each channel of an activation.
struct ChannelStatistics {
  std::vector<float> peaks;  ///< Magnitudes; infinite after a NaN.
  std::vector<double> sums;
  std::vector<double> squares;
  double rows = 0;
  bool has_negatives = false;

  explicit ChannelStatistics(std::size_t channels = 0)
      : peaks(channels), sums(channels), squares(channels) {}
  /// The channels lie along the last axis.
  void add(std::span<const float> values);
};

/// What to divide each channel by, and to multiply its weights by, so that rounding both adds the
/// least noise to the results. As in SmoothQuant, neither an outlier nor a tensor that is joined
/// from unlike parts then sets the scale of the other channels.
std::vector<float> choose_divisors(const ChannelStatistics& channels,
                                   std::span<const WeightSummary> matmuls);

}  // namespace tinforge
