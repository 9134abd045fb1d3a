#pragma once

#include <string>

#include "tools/bench/bench.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Writes Chrome's trace format, which Perfetto opens: the first runs of each stream, and the
/// profiled layers end to end at their median times.
void save_trace(const std::string& path, const BenchResult& result);

}  // namespace tinforge

#pragma GCC visibility pop
