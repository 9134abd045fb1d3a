#include "backends/cpu/team.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/parallel.hpp"

namespace tinforge::cpu {
namespace {

constexpr double kLeastSharedWork = 1 << 15;

// The extra lines keep one core's prefetcher out of the next core's workspace.
std::int64_t spaced(std::int64_t bytes) { return bytes == 0 ? 0 : round_up(bytes, 64) + 512; }

}  // namespace

Team Team::sized_for(double elements) const {
  return elements < kLeastSharedWork ? Team(1) : *this;
}

std::int64_t Team::even_block(std::int64_t extent, std::int64_t wanted, std::int64_t unit) const {
  constexpr std::int64_t kEnoughBlocks = 16;
  std::int64_t best = round_up(wanted, unit);
  if (threads_ == 1 || extent / best >= kEnoughBlocks * threads_) return best;
  const auto largest_share = [&](std::int64_t block) {
    return ceil_div(ceil_div(extent, block), threads_) * block;
  };
  for (std::int64_t block = round_up(2 * wanted, unit); 2 * block >= wanted; block -= unit) {
    if (largest_share(block) < largest_share(best)) best = block;
  }
  return best;
}

std::size_t Team::scratch_bytes(std::int64_t bytes) const { return threads_ * spaced(bytes); }

void Team::run(std::int64_t count, void* scratch, std::int64_t workspace_bytes,
               const Task& task) const {
  const std::int64_t pitch = spaced(workspace_bytes);
  const auto in_seat = [&task, scratch, pitch](std::int64_t index, int seat) {
    task(index, part_of<std::byte>(scratch, seat * pitch));
  };
  share_tasks(threads_, count, std::cref(in_seat));
}

std::int64_t core_cache_bytes() {
  static const std::int64_t bytes =
      std::max<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
  return bytes;
}

std::int64_t last_cache_bytes() {
  return std::max<std::int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), core_cache_bytes());
}

}  // namespace tinforge::cpu
