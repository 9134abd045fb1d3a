#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/memory_plan.hpp"
#include "runtime/plan.hpp"
#include "runtime/schedule.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Access {
  std::uintptr_t begin;
  std::uintptr_t end;
  bool is_write;
  /// Layers that only write one buffer each fill their own part. Scratch memory has -1.
  int buffer;
};

/// For each launch, the fewest earlier ones that it must wait for, given the memory that each uses.
/// An early launch of few bytes waits for the one before it, so that it starts no branch.
std::vector<std::vector<int>> find_dependencies(std::span<const std::vector<Access>> launches);

/// One for each of the segment's locals. On a device that runs branches side by side, a small
/// buffer outlasts the layers that need not wait for its last reader, as reusing it would make
/// them.
std::vector<Lifetime> lifetimes_of(const Plan& plan, const Segment& segment, const Sizes& sizes);

}  // namespace tinforge

#pragma GCC visibility pop
