#include "runtime/memory_plan.hpp"

#include <gtest/gtest.h>

#include <random>

namespace tinforge {
namespace {

TEST(MemoryPlan, AChainNeedsTwoBlocks) {
  std::vector<Lifetime> blocks(100);
  for (int step = 0; step < 100; ++step) blocks[step] = {1000, step, step + 1};
  EXPECT_EQ(plan_memory(blocks).bytes, 2048);
}

TEST(MemoryPlan, NeighbouringGapsJoin) {
  const std::vector<Lifetime> blocks{{256, 0, 1}, {256, 0, 1}, {256, 0, 3}, {512, 2, 3}};
  EXPECT_EQ(plan_memory(blocks).bytes, 768);
}

TEST(MemoryPlan, BlocksThatLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  std::vector<Lifetime> blocks(300);
  for (Lifetime& block : blocks) {
    const int first = static_cast<int>(random() % 100);
    block = {static_cast<std::int64_t>(1 + random() % 5000), first,
             first + static_cast<int>(random() % 9)};
  }
  const MemoryPlan plan = plan_memory(blocks);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_LE(plan.offsets[i] + blocks[i].bytes, plan.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      if (blocks[i].last < blocks[j].first || blocks[j].last < blocks[i].first) continue;
      ASSERT_TRUE(plan.offsets[i] + blocks[i].bytes <= plan.offsets[j] ||
                  plan.offsets[j] + blocks[j].bytes <= plan.offsets[i]);
    }
  }
}

}  // namespace
}  // namespace tinforge
