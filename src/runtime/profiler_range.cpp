#include "runtime/profiler_range.hpp"

#include <nvtx3/nvToolsExt.h>

namespace tinforge {

ProfilerRange::ProfilerRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
ProfilerRange::~ProfilerRange() { nvtxRangePop(); }

}  // namespace tinforge
