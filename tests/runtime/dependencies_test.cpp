#include "runtime/dependencies.hpp"

#include <gmock/gmock.h>

#include <bitset>
#include <random>

namespace tinforge::test {
namespace {

using Waits = std::vector<std::vector<int>>;

Access use_of(int place, bool is_write, int buffer) {
  return {std::uintptr_t(place) << 20, std::uintptr_t(place + 1) << 20, is_write, buffer};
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

Access word_of(int place, bool is_write) {
  return {std::uintptr_t(place) << 20, (std::uintptr_t(place) << 20) + 8, is_write, place};
}

TEST(Dependencies, TinyLaunchesGoFirstUnlessTheyShareMemoryWithALargeOne) {
  const std::vector<std::vector<Access>> launches{
      {use_of(0, false, 0), use_of(1, true, 1)}, {word_of(2, true)},
      {word_of(1, false), word_of(3, true)},     {word_of(0, true)},
      {word_of(3, false), word_of(4, true)},     {word_of(2, false), word_of(5, true)}};
  EXPECT_EQ(order_launches(launches), (std::vector{1, 5, 0, 2, 3, 4}));
}

TEST(Dependencies, OnlyALargeLaunchStartsASecondRoot) {
  const std::vector<std::vector<Access>> launches{
      {word_of(0, true)}, {word_of(1, true)}, {use_of(2, true, 2)}, {use_of(3, true, 3)}};
  EXPECT_EQ(find_dependencies(launches), (Waits{{}, {0}, {1}, {}}));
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
