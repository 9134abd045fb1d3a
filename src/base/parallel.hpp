#pragma once

#include <cstdint>
#include <functional>

namespace tinforge {

/// The cores that this process may run on.
int available_cores();

/// Calls `task(i)` for every i below `count`, on the OpenMP pool if the work is worth it. `cost`
/// is roughly the elements that one call touches. Rethrows the first exception of any task.
void parallel_for(std::int64_t count, std::int64_t cost,
                  const std::function<void(std::int64_t)>& task);

/// The same for long tasks of uneven length, on threads of their own that take one at a time.
void parallel_jobs(std::int64_t count, const std::function<void(std::int64_t)>& job);

}  // namespace tinforge
