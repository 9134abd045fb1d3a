#include "base/parallel.hpp"

#include <algorithm>
#include <array>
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
constexpr int kMostParts = 64;

// Tasks that follow each other. Any seat may help with them once it has done its own.
struct alignas(64) Part {
  std::int64_t next;
  std::int64_t end;

  // Guided self-scheduling: long runs of tasks stream well, and the short last ones end together.
  void work_off(const std::function<void(std::int64_t index, int seat)>& task, int seat) {
    constexpr std::int64_t kRunsAtOnce = 3;
    const std::atomic_ref shared(next);
    for (std::int64_t first = shared.load(std::memory_order_relaxed); first < end;) {
      const std::int64_t last = first + (end - first + kRunsAtOnce - 1) / kRunsAtOnce;
      if (!shared.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
      for (std::int64_t i = first; i < last; ++i) task(i, seat);
      first = shared.load(std::memory_order_relaxed);
    }
  }
};

// 0 for the default.
thread_local int thread_limit = 0;

}  // namespace

void share_tasks(int threads, std::int64_t count,
                 const std::function<void(std::int64_t index, int seat)>& task) {
  if (threads == 1 || count < 2) {
    for (std::int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  const auto seats = static_cast<int>(std::min<std::int64_t>(threads, count));
  // Each seat starts on the same part of every layer, whose inputs its own cache then holds.
  const int parts = std::min(seats, kMostParts);
  std::array<Part, kMostParts> all;
  for (int i = 0; i < parts; ++i) {
    all[i].next = count * i / parts;
    all[i].end = count * (i + 1) / parts;
  }
  const auto work = [&all, &task, parts](int seat) {
    for (int i = 0; i < parts; ++i) all[(seat + i) % parts].work_off(task, seat);
  };
  run_in_pool(seats, std::cref(work));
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
