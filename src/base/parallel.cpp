#include "base/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace tinforge {
namespace {

constexpr std::int64_t kLeastParallelCost = 1 << 15;

class FirstFailure {
 public:
  void run(const std::function<void(std::int64_t)>& task, std::int64_t index) {
    if (has_failed_) return;
    try {
      task(index);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace

int available_cores() {
  // OpenMP asks the system through one buffer for all threads.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return omp_get_num_procs();
}

void parallel_for(std::int64_t count, std::int64_t cost,
                  const std::function<void(std::int64_t)>& task) {
  if (count < 2 || cost < kLeastParallelCost / count) {
    for (std::int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  FirstFailure failure;
#pragma omp parallel for schedule(static)
  for (std::int64_t i = 0; i < count; ++i) failure.run(task, i);
  failure.rethrow();
}

void parallel_jobs(std::int64_t count, const std::function<void(std::int64_t)>& job) {
  FirstFailure failure;
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    for (std::int64_t i = next++; i < count; i = next++) failure.run(job, i);
  };
  {
    std::vector<std::jthread> helpers;
    const std::int64_t threads = std::min<std::int64_t>(count, available_cores());
    for (std::int64_t i = 1; i < threads; ++i) helpers.emplace_back(work);
    work();
  }
  failure.rethrow();
}

}  // namespace tinforge
