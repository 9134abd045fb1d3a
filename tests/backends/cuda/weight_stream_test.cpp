#include "backends/cuda/weight_stream.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kMiB = 1 << 20;

class WeightStream : public testing::Test {
 protected:
  void add_gemm(std::int64_t bytes, std::int64_t output_bytes) {
    launches.push_back({{std::span(memory).subspan(used, bytes)}, output_bytes, kMiB, 100});
    used += bytes;
  }

  std::vector<std::byte> memory = std::vector<std::byte>(64 * kMiB);
  std::size_t used = 0;
  std::vector<WeightUse> launches;
};

TEST_F(WeightStream, PrefetchesStayInsideLaterWeights) {
  for (const std::int64_t output_bytes : {std::int64_t{64}, kMiB}) {
    for (const std::int64_t bytes : {3 * kMiB + 48, std::int64_t{1000}, 20 * kMiB, 2 * kMiB}) {
      add_gemm(bytes, output_bytes);
      launches.resize(launches.size() + bytes / kMiB % 4);
    }
  }
  const std::vector<Lookahead> plan = plan_lookahead(launches, 50 * kMiB);
  int ranges = 0;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    for (const auto& [start, bytes] : plan[i].ranges) {
      if (bytes == 0) continue;
      ++ranges;
      const auto holds_it = [&](const WeightUse& later) {
        return !later.weights.empty() && start >= later.weights[0].data() &&
               start + bytes * plan[i].blocks <= std::to_address(later.weights[0].end());
      };
      EXPECT_TRUE(std::ranges::any_of(std::span(launches).subspan(i + 1), holds_it)) << i;
      EXPECT_EQ(bytes % 16, 0);
    }
  }
  EXPECT_GT(ranges, 2);
}

TEST_F(WeightStream, NothingStartsEarlyIfALaunchPeeks) {
  add_gemm(4 * kMiB, 64);
  launches.emplace_back();
  EXPECT_EQ(std::ranges::count(plan_lookahead(launches, kMiB), 1, &Lookahead::triggers_early), 2);
  launches.push_back({.peeks = true});
  EXPECT_EQ(std::ranges::count(plan_lookahead(launches, kMiB), 1, &Lookahead::triggers_early), 0);
}

}  // namespace
}  // namespace tinforge::cuda
