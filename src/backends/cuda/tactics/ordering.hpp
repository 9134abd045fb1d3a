#pragma once

#include "backends/cuda/gpu_target.hpp"
#include "backends/cuda/tactics/kernel_chain.hpp"

namespace tinforge::cuda {

/// Finds the `count` least keys of each row, in order. Ties keep theirs. Between the two calls, the
/// caller declares `Key key_at(a, row, index)` and `void deliver(a, row, rank, index)`.
struct Ordering {
  /// What the keys are made of.
  DataType type;
  Dim rows;
  Dim length;
  Dim count;
  /// Whether entries with the greatest key there is need not be delivered.
  bool drops_last_key = false;

  void declare(KernelChain& chain);
  void launch(KernelChain& chain, const GpuTarget& target) const;
};

}  // namespace tinforge::cuda
