// Which launches may run side by side. Dependencies come from the addresses that launches really
// use, so they hold however memory is reused.

#include "runtime/dependencies.hpp"

#include <algorithm>
#include <bitset>
#include <unordered_map>

namespace tinforge {
namespace {

// All branches meet after so many launches, which keeps the search linear.
constexpr int kEpoch = 512;
// How far ahead a layer can be and still run beside another.
constexpr int kReach = 32;
// A layer that moves more fills a GPU alone.
constexpr std::int64_t kLargestHeldBytes = 16 << 20;

// A second root in a CUDA graph costs about 10 µs. That is more than a few launches take in turn,
// if the one that would be the root only works out a position or a length.
constexpr int kLongestPrologue = 16;
constexpr std::uintptr_t kMostTinyBytes = 1024;

bool collide(const Access& a, const Access& b) {
  const bool are_parts = a.is_write && b.is_write && a.buffer == b.buffer && a.buffer >= 0;
  return (a.is_write || b.is_write) && !are_parts &&
         std::max(a.begin, b.begin) < std::min(a.end, b.end);
}

bool must_follow(const std::vector<Access>& later, const std::vector<Access>& earlier) {
  return std::ranges::any_of(later, [&](const Access& one) {
    return std::ranges::any_of(earlier, [&](const Access& other) { return collide(one, other); });
  });
}

// The launches up to this one run in turn.
int end_of_prologue(std::span<const std::vector<Access>> launches) {
  const auto is_tiny = [](const Access& one) { return one.end - one.begin <= kMostTinyBytes; };
  for (int launch = std::min<int>(kLongestPrologue, std::ssize(launches)); launch-- > 1;) {
    const auto precedes = [&](const auto& other) { return must_follow(launches[launch], other); };
    if (std::ranges::all_of(launches[launch], is_tiny) &&
        std::ranges::none_of(launches.first(launch), precedes)) {
      return launch;
    }
  }
  return 0;
}

// For each of the segment's layers, the last one within reach that needs none of its results.
std::vector<int> last_unrelated_layers(const LayerGraph& graph, const Segment& segment) {
  // Bit i stands for the layer i + 1 earlier.
  using Ancestors = std::bitset<kReach>;
  std::vector<Ancestors> ancestors;
  std::vector<int> last;
  std::unordered_map<int, std::vector<int>> writers;
  for (int index = 0; index < segment.end_layer - segment.first_layer; ++index) {
    const Layer& layer = graph.layers[segment.first_layer + index];
    Ancestors own;
    for (const Operand& input : layer.inputs) {
      for (const int writer : writers[input.buffer])
        own |= (ancestors[writer] << 1 | Ancestors(1)) << (index - writer - 1);
    }
    for (const Operand& output : layer.outputs) writers[output.buffer].push_back(index);
    for (int back = 0; back < std::min(index, kReach); ++back) {
      if (!own[back]) last[index - 1 - back] = segment.first_layer + index;
    }
    ancestors.push_back(own);
    last.push_back(segment.first_layer + index);
  }
  return last;
}

}  // namespace

std::vector<std::vector<int>> find_dependencies(std::span<const std::vector<Access>> launches) {
  std::vector<std::vector<int>> waits(launches.size());
  std::vector<std::bitset<kEpoch>> ancestors(kEpoch);
  const int prologue = end_of_prologue(launches);
  for (int launch = 1; launch < std::ssize(launches); ++launch) {
    const int start = (launch - 1) / kEpoch * kEpoch;
    const bool ends_epoch = launch % kEpoch == 0;
    std::bitset<kEpoch> own;
    for (int earlier = launch; earlier-- > start;) {
      const bool opens_epoch = earlier == start && start > 0;
      if (own[earlier - start] || !(launch <= prologue || ends_epoch || opens_epoch ||
                                    must_follow(launches[launch], launches[earlier]))) {
        continue;
      }
      waits[launch].push_back(earlier);
      own |= ancestors[earlier - start];
      own.set(earlier - start);
    }
    ancestors[launch % kEpoch] = ends_epoch ? std::bitset<kEpoch>() : own;
  }
  return waits;
}

std::vector<Lifetime> lifetimes_of(const Plan& plan, const Segment& segment, const Sizes& sizes) {
  const bool has_branches = !plan.backend->info().uses_host_memory;
  const std::vector<int> unrelated =
      has_branches ? last_unrelated_layers(plan.graph, segment) : std::vector<int>();
  std::vector<Lifetime> blocks;
  for (const auto& [buffer, first, last] : segment.locals) {
    const std::int64_t bytes = byte_count(plan.graph.buffers[buffer].type, sizes);
    const bool is_held = has_branches && bytes <= kLargestHeldBytes;
    blocks.push_back({bytes, first, is_held ? unrelated[last - segment.first_layer] : last});
  }
  return blocks;
}

}  // namespace tinforge
