// A graph's weights as one stream, which launches fetch ahead of their use, so that memory stays
// busy while kernels start and end.

#include "backends/cuda/weight_stream.hpp"

#include <algorithm>

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kLineBytes = 128;
constexpr std::int64_t kMostBytesPerBlock = 128 << 10;
// More would push other data out of the cache before it is used.
constexpr std::int64_t kMostPrefetchBytes = 12 << 20;
// With so many bytes of weights for each of its output, a launch only waits for memory.
constexpr std::int64_t kBoundRatio = 32;
// During a few launches with no weights, as for attention. More would delay their own loads.
constexpr std::int64_t kIdlePrefetchBytes = 6 << 20;
constexpr std::size_t kFarthestLaunch = 12;

std::int64_t bytes_of(const WeightUse& launch) {
  std::int64_t bytes = 0;
  for (const auto& weights : launch.weights) bytes += std::ssize(weights);
  return bytes;
}

bool is_bound_by_weights(const WeightUse& launch) {
  return bytes_of(launch) >= std::max(kFewestStreamedBytes, kBoundRatio * launch.output_bytes);
}

class Planner {
 public:
  explicit Planner(std::span<const WeightUse> launches) : launches_(launches) {
    for (const WeightUse& launch : launches) {
      std::vector<std::span<const std::byte>>& left = unfetched_.emplace_back(launch.weights);
      if (is_bound_by_weights(launch)) {
        // Its blocks also load the next stages as they work through the first.
        const std::int64_t own = launch.preloaded_bytes * 3 / 2 / kLineBytes * kLineBytes;
        left.back() = left.back().subspan(std::min(std::ssize(left.back()), own));
      }
    }
  }

  Lookahead prefetches_of(std::size_t index) {
    const WeightUse& own = launches_[index];
    Lookahead plan{.is_late = is_bound_by_weights(own)};
    const auto later =
        launches_.subspan(index + 1).first(std::min(launches_.size() - index - 1, kFarthestLaunch));
    if (plan.is_late) {
      const bool idles = std::ranges::find_if(later, bytes_of) - later.begin() > 1;
      std::int64_t room = idles ? kIdlePrefetchBytes : 0;
      for (std::size_t i = 1; i <= later.size(); ++i) take(plan, own, index + i, room);
    } else if (!later.empty() && !is_bound_by_weights(later[0]) &&
               bytes_of(own) <= kMostPrefetchBytes) {
      std::int64_t room = kMostPrefetchBytes;
      take(plan, own, index + 1, room);
    }
    return plan;
  }

 private:
  void take(Lookahead& plan, const WeightUse& own, std::size_t reader, std::int64_t& room) {
    for (std::span<const std::byte>& weights : unfetched_[reader]) {
      const auto range = std::ranges::find(plan.ranges, 0, &Lookahead::Range::bytes);
      const std::int64_t share =
          std::min(std::min(std::ssize(weights), room) / own.blocks, kMostBytesPerBlock) /
          kLineBytes * kLineBytes;
      if (share == 0 || range == plan.ranges.end()) continue;
      *range = {weights.data(), share};
      plan.blocks = static_cast<std::int32_t>(own.blocks);
      weights = weights.subspan(share * own.blocks);
      room -= share * own.blocks;
    }
  }

  std::span<const WeightUse> launches_;
  std::vector<std::vector<std::span<const std::byte>>> unfetched_;
};

}  // namespace

std::vector<Lookahead> plan_lookahead(std::span<const WeightUse> launches,
                                      std::int64_t cache_bytes) {
  std::int64_t all = 0;
  for (const WeightUse& launch : launches) all += bytes_of(launch);
  const bool may_hurry = std::ranges::none_of(launches, &WeightUse::peeks);
  Planner planner(launches);
  std::vector<Lookahead> plan;
  for (const WeightUse& launch : launches) {
    Lookahead& own = plan.emplace_back(planner.prefetches_of(plan.size()));
    // Other GEMMs gain too little to pay for the room that waiting blocks take.
    own.triggers_early = may_hurry && (launch.weights.empty() || is_bound_by_weights(launch));
    own.streams = all > cache_bytes && bytes_of(launch) > launch.output_bytes;
  }
  return plan;
}

}  // namespace tinforge::cuda
