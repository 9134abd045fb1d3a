#include "accuracy/histogram.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tinforge {
namespace {

constexpr int kLevels = 128;

}  // namespace

void Histogram::add(std::span<const float> values, std::span<const float> factors) {
  const float per_unit = kBins / largest_;
  for (std::size_t row = 0; row < values.size(); row += factors.size()) {
    for (std::size_t channel = 0; channel < factors.size(); ++channel) {
      const float place = std::abs(values[row + channel]) * factors[channel] * per_unit;
      if (place > 0) ++counts_[static_cast<int>(std::min<float>(place, kBins - 1))];
    }
  }
}

float Histogram::percentile(double percent) const {
  double excess = std::reduce(counts_.begin(), counts_.end()) * (1 - percent / 100);
  int kept = kBins;
  while (kept > 1 && (excess -= counts_[kept - 1]) >= 0) --kept;
  return edge(kept);
}

// The clipped values join the last bin that is kept. Each level spreads its count evenly over those
// of its bins that hold something.
double Histogram::divergence(int kept) const {
  std::vector<double> clipped(counts_.begin(), counts_.begin() + kept);
  const double inside = std::reduce(clipped.begin(), clipped.end());
  const double total = std::reduce(counts_.begin(), counts_.end());
  clipped.back() += total - inside;
  double sum = 0;
  for (int level = 0; level < kLevels; ++level) {
    const int first = level * kept / kLevels;
    const int last = (level + 1) * kept / kLevels;
    const double count = std::reduce(counts_.begin() + first, counts_.begin() + last);
    const auto filled = std::count_if(clipped.begin() + first, clipped.begin() + last,
                                      [](double one) { return one > 0; });
    for (int bin = first; bin < last; ++bin) {
      if (clipped[bin] == 0) continue;
      if (count == 0) return HUGE_VAL;
      const double share = clipped[bin] / total;
      sum += share * std::log(share / (count / static_cast<double>(filled) / inside));
    }
  }
  return sum;
}

float Histogram::least_divergent() const {
  // A few values that recur, as those of padding do, would otherwise pull the edge down to them.
  const int fewest = std::max(kLevels, static_cast<int>(percentile(99.9) / largest_ * kBins));
  int best = kBins;
  double least = divergence(best);
  for (int kept = kBins - 1; kept >= fewest; --kept) {
    const double found = divergence(kept);
    if (found >= least) continue;
    least = found;
    best = kept;
  }
  return edge(best);
}

}  // namespace tinforge
