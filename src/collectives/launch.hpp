#pragma once

#include <optional>

#pragma GCC visibility push(default)

/// What the launcher has told this process. Nothing here loads MPI.
namespace tinforge {

/// The number of ranks that mpirun has started, or nothing without it. Throws DeviceError if
/// another kind of launcher has started several.
std::optional<int> launched_ranks();

/// While one lasts, this thread imports collectives as those of a single rank, which do nothing. A
/// model that is split along its sequence is then the unsharded one again.
class AsOneRank {
 public:
  AsOneRank();
  AsOneRank(const AsOneRank&) = delete;
  AsOneRank& operator=(const AsOneRank&) = delete;
  ~AsOneRank();

  static bool is_active();
};

}  // namespace tinforge

#pragma GCC visibility pop
