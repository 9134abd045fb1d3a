#pragma once

#include <cstdint>
#include <span>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Memory that is needed from one step to another, both included.
struct Lifetime {
  std::int64_t bytes;
  int first;
  int last;
};

struct MemoryPlan {
  Ints offsets;  ///< Multiples of 256.
  std::int64_t bytes = 0;
};

/// Places blocks in one arena so that two that are needed at once never overlap. Each takes the
/// tightest gap that is free when it is first needed.
MemoryPlan plan_memory(std::span<const Lifetime> blocks);

}  // namespace tinforge

#pragma GCC visibility pop
