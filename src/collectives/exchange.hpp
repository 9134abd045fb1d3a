#pragma once

#include <cstdint>

#include "tinforge/tensor.hpp"

namespace tinforge {

enum class CollectiveKind : std::uint8_t { all_gather, reduce_scatter, all_reduce, broadcast };
/// In NCCL's order.
enum class Reduction : std::uint8_t { sum, prod, max, min };

/// One collective, as a transport takes it.
struct Exchange {
  CollectiveKind kind;
  Reduction reduction;
  /// What is reduced: int32, int64, uint64, float32 or float64. What is only moved is uint8.
  DataType type;
  /// The elements of one rank's input or output, whichever is smaller.
  std::int64_t count;
  /// A position in the group.
  int root;
};

}  // namespace tinforge
