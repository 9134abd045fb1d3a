#include "runtime/dependencies.hpp"

#include <gmock/gmock.h>

#include <bitset>
#include <random>

namespace tinforge::test {
namespace {

using Waits = std::vector<std::vector<int>>;

Access use_of(int place, bool is_write, int buffer) {
  return {std::uintptr_t(place) * 16, std::uintptr_t(place) * 16 + 16, is_write, buffer};
}

TEST(Dependencies, BranchesWaitOnlyForWhatTheyShare) {
  const auto step = [](int from, int to) {
    return std::vector{use_of(from, false, from), use_of(to, true, to)};
  };
  // Two branches fill parts of buffer 3, which the last step reads.
  EXPECT_EQ(
      find_dependencies(std::vector{step(0, 1), step(1, 2), step(2, 3), step(1, 3), step(3, 4)}),
      (Waits{{}, {0}, {1}, {0}, {3, 2}}));
}

TEST(Dependencies, OnlyALargeLaunchStartsASecondRoot) {
  const auto waits_with = [](std::uintptr_t bytes) {
    return find_dependencies(std::vector<std::vector<Access>>{
        {use_of(0, true, 0)}, {{64, 64 + bytes, true, 1}}, {use_of(0, false, 0)}});
  };
  EXPECT_EQ(waits_with(8), (Waits{{}, {0}, {0}}));
  EXPECT_EQ(waits_with(1 << 20), (Waits{{}, {}, {0}}));
}

TEST(Dependencies, EveryConflictIsOrderedHoweverFarApart) {
  constexpr int kCount = 1300;
  std::mt19937 random(0);
  std::vector<std::vector<Access>> launches;
  launches.reserve(kCount);
  for (int i = 0; i < kCount; ++i)
    launches.push_back({use_of(static_cast<int>(random() % 200), false, -1),
                        use_of(static_cast<int>(random() % 200), true, -1)});
  const Waits waits = find_dependencies(launches);
  std::vector<std::bitset<kCount>> follows(kCount);
  for (int i = 0; i < kCount; ++i) {
    for (const int earlier : waits[i]) follows[i] |= std::bitset(follows[earlier]).set(earlier);
    for (int j = 0; j < i; ++j) {
      const auto meets = [&](int ours, int theirs) {
        return launches[i][ours].begin == launches[j][theirs].begin;
      };
      ASSERT_TRUE(follows[i][j] || !(meets(0, 1) || meets(1, 0) || meets(1, 1)))
          << i << " after " << j;
    }
  }
}

}  // namespace
}  // namespace tinforge::test
