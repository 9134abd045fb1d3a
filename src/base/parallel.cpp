#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/thread_pool.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kLeastParallelCost = 1 << 15;

// 0 for the default.
thread_local int thread_limit = 0;

}  // namespace

void share_tasks(int threads, std::int64_t count,
                 const std::function<void(std::int64_t index, int seat)>& task) {
  if (threads == 1 || count < 2) {
    for (std::int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  // Guided self-scheduling: long runs of tasks stream well, and the short last ones end together.
  struct alignas(64) Shared {
    std::atomic<std::int64_t> next;
    std::int64_t count;
    std::int64_t parts;
  } shared{0, count, std::int64_t{2} * threads};
  const auto seats = static_cast<int>(std::min<std::int64_t>(threads, count));
  run_in_pool(seats, [&shared, &task](int seat) {
    auto& [next, end, parts] = shared;
    for (std::int64_t first = next; first < end;) {
      const std::int64_t last = first + (end - first + parts - 1) / parts;
      if (!next.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
      for (std::int64_t i = first; i < last; ++i) task(i, seat);
      first = next;
    }
  });
}

void parallel_for(std::int64_t count, std::int64_t cost,
                  const std::function<void(std::int64_t)>& task) {
  const bool is_small = count < 2 || cost < kLeastParallelCost / count;
  share_tasks(is_small           ? 1
              : thread_limit > 0 ? thread_limit
                                 : default_threads(),
              count, [&](std::int64_t index, int /*seat*/) { task(index); });
}

ThreadLimit::ThreadLimit(int threads) : previous_(std::exchange(thread_limit, threads)) {}
ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

void parallel_jobs(std::int64_t count, const std::function<void(std::int64_t)>& job) {
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (std::int64_t i = next++; i < count && !has_failed; i = next++) job(i);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    const std::int64_t threads = std::min<std::int64_t>(count, available_cores());
    try {
      for (std::int64_t i = 1; i < threads; ++i) helpers.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the others do the work.
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tinforge
