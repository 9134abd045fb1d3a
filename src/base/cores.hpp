#pragma once

#include <filesystem>
#include <optional>

#include "tinforge/device.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The CPU threads to use unless told otherwise: the available cores, within OMP_NUM_THREADS.
int default_threads();

/// The tightest CPU quota of this process's cgroup and its ancestors, in cores. `root` is where
/// /proc and /sys lie.
std::optional<double> cgroup_quota(const std::filesystem::path& root = "/");

}  // namespace tinforge

#pragma GCC visibility pop
