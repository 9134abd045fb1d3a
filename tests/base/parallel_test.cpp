#include "base/parallel.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <latch>
#include <thread>

#include "tools/external/scratch_folder.hpp"

namespace tinforge {
namespace {

TEST(ThreadPool, RunsEachTaskOnceForCallersAtOnce) {
  constexpr int kSeats = 5;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int count = 0; count < 300; ++count) {
        std::vector<int> runs(count);
        std::array<std::atomic<int>, kSeats> occupants{};
        share_tasks(kSeats, count, [&](std::int64_t index, int seat) {
          EXPECT_EQ(occupants.at(seat)++, 0);
          ++runs[index];
          --occupants.at(seat);
        });
        EXPECT_EQ(std::ranges::count(runs, 1), count);
      }
    });
  }
}

TEST(ThreadPool, WakesItsWorkersAndWaitsForThem) {
  for (int round = 0; round < 3; ++round) {
    std::latch all_started(3);
    std::atomic<int> finished = 0;
    share_tasks(3, 3, [&](std::int64_t /*index*/, int seat) {
      all_started.arrive_and_wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(5 * seat));
      ++finished;
    });
    EXPECT_EQ(finished, 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

TEST(ThreadPool, TasksMayNestAndThrow) {
  std::atomic<int> runs = 0;
  share_tasks(3, 8,
              [&](std::int64_t, int) { share_tasks(3, 8, [&](std::int64_t, int) { ++runs; }); });
  EXPECT_EQ(runs, 64);
  const auto fails = [](std::int64_t index, int /*seat*/) {
    if (index == 77) throw std::out_of_range("77");
  };
  EXPECT_THROW(share_tasks(3, 100, fails), std::out_of_range);
}

TEST(Cores, FollowTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(default_threads(), 1);
  });
}

std::optional<double> quota_with(const std::vector<std::pair<std::string, std::string>>& files) {
  const ScratchFolder folder;
  const std::filesystem::path root = folder.path_of("");
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  return cgroup_quota(root);
}

TEST(Cores, FollowTheTightestQuotaOfEitherVersionOfCgroups) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/app\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "50000 100000\n"},
                        {"sys/fs/cgroup/pod/app/cpu.max", "400000 100000\n"}}),
            0.5);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1\n0::/\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "250000\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            2.5);
}

}  // namespace
}  // namespace tinforge
