#include "backends/cpu/team.hpp"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace tinforge::cpu {
namespace {

constexpr double kLeastSharedWork = 1 << 15;

// The extra lines keep one core's prefetcher out of the next core's workspace.
std::int64_t spaced(std::int64_t bytes) { return bytes == 0 ? 0 : round_up(bytes, 64) + 512; }

}  // namespace

Team Team::sized_for(double elements) const {
  return elements < kLeastSharedWork ? Team(1) : *this;
}

std::size_t Team::scratch_bytes(std::int64_t bytes) const { return threads_ * spaced(bytes); }

void Team::run(std::int64_t count, void* scratch, std::int64_t workspace_bytes,
               const Task& task) const {
  if (threads_ == 1 || count < 2) {
    for (std::int64_t i = 0; i < count; ++i) task(i, static_cast<std::byte*>(scratch));
    return;
  }
  // Threads claim ever smaller runs of tasks: long runs stream well, and short ones end together.
  std::atomic<std::int64_t> next = 0;
#pragma omp parallel num_threads(threads_)
  {
    auto* workspace = part_of<std::byte>(scratch, omp_get_thread_num() * spaced(workspace_bytes));
    for (std::int64_t first = next; first < count;) {
      const std::int64_t last = first + ceil_div(count - first, std::int64_t{2} * threads_);
      if (!next.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
      for (std::int64_t i = first; i < last; ++i) task(i, workspace);
      first = next;
    }
  }
}

TeamScope::TeamScope(Team team) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(team.size());
}

TeamScope::~TeamScope() { omp_set_num_threads(previous_); }

std::int64_t core_cache_bytes() {
  static const std::int64_t bytes =
      std::max<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
  return bytes;
}

std::int64_t last_cache_bytes() {
  return std::max<std::int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), core_cache_bytes());
}

}  // namespace tinforge::cpu
