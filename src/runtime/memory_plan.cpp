#include "runtime/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kAlignment = 256;
constexpr std::int64_t kMaxArenaBytes = std::int64_t{1} << 60;

class Arena {
 public:
  std::int64_t take(std::int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove_gap(offset);
      if (size > bytes) add_gap(offset + bytes, size - bytes);
      return offset;
    }
    std::int64_t offset = end_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
      offset = gaps_.rbegin()->first;
      remove_gap(offset);
    }
    end_ = offset + bytes;
    if (end_ > kMaxArenaBytes) fail<DeviceError>("the activations need more than 2^60 bytes");
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
    if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) {
        offset = start;
        bytes += remove_gap(start);
      }
    }
    add_gap(offset, bytes);
  }

  std::int64_t end() const { return end_; }

 private:
  void add_gap(std::int64_t offset, std::int64_t bytes) {
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  std::int64_t remove_gap(std::int64_t offset) {
    const std::int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::int64_t, std::int64_t> gaps_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t end_ = 0;
};

}  // namespace

MemoryPlan plan_memory(std::span<const Lifetime> blocks) {
  // (step, whether it ends, minus its bytes, block): at each step the largest start first.
  std::vector<std::tuple<int, bool, std::int64_t, std::size_t>> events;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const std::int64_t bytes = round_up(blocks[i].bytes, kAlignment);
    if (bytes == 0) continue;
    events.emplace_back(blocks[i].first, false, -bytes, i);
    events.emplace_back(blocks[i].last, true, -bytes, i);
  }
  std::ranges::sort(events);
  Arena arena;
  Ints offsets(blocks.size());
  for (const auto& [step, ends, minus_bytes, block] : events) {
    if (ends) {
      arena.give_back(offsets[block], -minus_bytes);
    } else {
      offsets[block] = arena.take(-minus_bytes);
    }
  }
  return {std::move(offsets), arena.end()};
}

}  // namespace tinforge
