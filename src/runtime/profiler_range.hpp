#pragma once

#include <string>

namespace tinforge {

/// While it lives, a named NVTX range of this thread. It costs nothing unless a profiler such as
/// Nsight Systems has started the process.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();
};

}  // namespace tinforge
