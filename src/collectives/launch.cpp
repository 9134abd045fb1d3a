#include "collectives/launch.hpp"

#include <cstdlib>

#include "base/error.hpp"

namespace tinforge {
namespace {

thread_local int scopes_as_one_rank = 0;

int count_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
}

}  // namespace

std::optional<int> launched_ranks() {
  if (const int ranks = count_in("OMPI_COMM_WORLD_SIZE"); ranks > 0) return ranks;
  for (const char* variable : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (count_in(variable) > 1) {
      fail<DeviceError>(
          "{} says that there are {} ranks, but only Open MPI's mpirun can start them", variable,
          count_in(variable));
    }
  }
  return std::nullopt;
}

AsOneRank::AsOneRank() { ++scopes_as_one_rank; }
AsOneRank::~AsOneRank() { --scopes_as_one_rank; }
bool AsOneRank::is_active() { return scopes_as_one_rank > 0; }

}  // namespace tinforge
