#include "base/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>

namespace tinforge {
namespace {

namespace fs = std::filesystem;

// In version 2, "max" stands for no quota; in version 1, -1 does.
std::optional<double> quota_in(const fs::path& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cgroup_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // A container may mount its own group as the top, so the levels need not exist.
    const fs::path top = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    for (fs::path level = fs::path(group).relative_path();; level = level.parent_path()) {
      if (const auto quota = quota_in(top / level))
        tightest = std::min(*quota, tightest.value_or(*quota));
      if (level.empty()) break;
    }
  }
  return tightest;
}

int available_cores() {
  static const std::optional<double> quota = cgroup_quota();
  // Room for 8,192 processors, the most that Linux has.
  std::array<cpu_set_t, 8> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  const double cores = CPU_COUNT_S(sizeof mask, mask.data());
  return std::max(1, static_cast<int>(std::lround(std::min(cores, quota.value_or(cores)))));
}

int default_threads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const long wanted = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
  const int cores = available_cores();
  return wanted > 0 && wanted < cores ? static_cast<int>(wanted) : cores;
}

}  // namespace tinforge
