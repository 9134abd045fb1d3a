#pragma once

#include "backends/external.hpp"
#include "collectives/job.hpp"

namespace tinforge {

/// NCCL's communicator for this rank's group. It lasts as long as the process.
class NcclGroup {
 public:
  /// The first call for a grouping and a GPU is a joint step of all ranks. If NCCL is missing or
  /// refuses any of them, as it does two on one GPU, all get null and a notice.
  static const NcclGroup* open(Job& job, const Grouping& grouping, Backend& gpu);

  explicit NcclGroup(void* communicator) : communicator_(communicator) {}
  /// Enqueues it. The GPU's context must be current.
  void run(const Exchange& exchange, const void* input, void* output, void* stream) const;

 private:
  void* communicator_;
};

}  // namespace tinforge
