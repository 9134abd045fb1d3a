#pragma once

#include <memory>

#include "backends/external.hpp"
#include "collectives/collective.hpp"

namespace tinforge {

/// Runs a collective through MPI on the host, and through NCCL on a GPU. It has one tactic, which
/// is never timed, so a build sends nothing and any rank may make it alone.
std::shared_ptr<const ExternalCall> make_collective_call(const Collective& collective);

}  // namespace tinforge
