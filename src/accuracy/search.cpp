#include "accuracy/search.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "base/tensor.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostGroups = 64;
constexpr std::size_t kMostSecondThoughts = 32;

struct Ranked {
  LowPrecisionLayer layer;
  /// The squared error that it adds, for its cost.
  double harm = 0;
};

class Searcher {
 public:
  Searcher(const WideningSearch& search, Widenings start)
      : search_(search), start_(std::move(start)) {
    for (const LowPrecisionLayer& layer : search.layers) layers_.push_back({layer});
    expected_ = std::min<std::size_t>(layers_.size(), kMostGroups) +
                std::bit_width(layers_.size()) + kMostSecondThoughts / 4;
  }

  bool run(Widenings& result) {
    result = with(layers_);
    const double floor = measure(result);
    if (!(floor <= search_.limit)) return false;
    rank(floor);
    keep_shortest_prefix();
    drop_needless();
    result = with(layers_);
    return true;
  }

 private:
  Widenings with(std::span<const Ranked> widened) const {
    Widenings all = start_;
    for (const Ranked& one : widened) {
      all[one.layer.node] = std::max(all[one.layer.node], search_.widening);
    }
    return all;
  }

  double measure(const Widenings& widenings) {
    expected_ = std::max(expected_, done_ + 1);
    search_.progress(done_++, expected_);
    return search_.error_with(widenings);
  }

  std::vector<Ranked> without(std::int64_t first, std::int64_t last) const {
    std::vector<Ranked> rest = layers_;
    rest.erase(rest.begin() + first, rest.begin() + last);
    return rest;
  }

  // The errors of unlike layers are nearly independent, so their squares add up.
  void rank(double floor) {
    const std::int64_t count = std::ssize(layers_);
    const std::int64_t size = std::max<std::int64_t>(ceil_div(count, kMostGroups), 1);
    for (std::int64_t first = 0; first < count; first += size) {
      const std::span group = std::span(layers_).subspan(first, std::min(size, count - first));
      const double error = measure(with(without(first, first + std::ssize(group))));
      double cost = 1;
      for (const Ranked& one : group) cost += one.layer.cost;
      for (Ranked& one : group) one.harm = (error * error - floor * floor) / cost;
    }
    std::ranges::stable_sort(layers_, std::greater(), &Ranked::harm);
  }

  void keep_shortest_prefix() {
    std::size_t too_few = 0;
    while (too_few + 1 < layers_.size()) {
      const std::size_t middle = (too_few + layers_.size()) / 2;
      if (measure(with(std::span(layers_).first(middle))) <= search_.limit) {
        layers_.resize(middle);
      } else {
        too_few = middle;
      }
    }
  }

  // The last layer is known to be needed, and may have made cheap ones before it needless.
  void drop_needless() {
    std::size_t tries = 0;
    for (std::int64_t i = std::ssize(layers_) - 2; i >= 0 && tries++ < kMostSecondThoughts; --i) {
      std::vector<Ranked> fewer = without(i, i + 1);
      if (measure(with(fewer)) <= search_.limit) layers_ = std::move(fewer);
    }
  }

  const WideningSearch& search_;
  Widenings start_;
  std::vector<Ranked> layers_;
  std::size_t done_ = 0;
  std::size_t expected_;
};

}  // namespace

bool widen_fewest(const WideningSearch& search, Widenings& widenings) {
  return Searcher(search, widenings).run(widenings);
}

}  // namespace tinforge
