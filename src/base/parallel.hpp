#pragma once

#include <cstdint>
#include <functional>

#include "base/cores.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Calls `task(index, seat)` for every index below `count`, on at most `threads` threads of the
/// pool. No two tasks with one seat run at once. Rethrows the first exception of any task.
void share_tasks(int threads, std::int64_t count,
                 const std::function<void(std::int64_t index, int seat)>& task);

/// The same on the default threads, if the work is worth it. `cost` is roughly the elements that
/// one call touches.
void parallel_for(std::int64_t count, std::int64_t cost,
                  const std::function<void(std::int64_t)>& task);

/// While it lives, this thread's calls of `parallel_for` use so many threads.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

/// For long tasks of uneven length. They get threads of their own, which leaves the pool to the
/// engines that run meanwhile.
void parallel_jobs(std::int64_t count, const std::function<void(std::int64_t)>& job);

}  // namespace tinforge

#pragma GCC visibility pop
