#include "engine/ranks.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "collectives/collective.hpp"
#include "collectives/launch.hpp"
#include "engine/open.hpp"

namespace tinforge {
namespace {

// A rank that sees no GPU of its number, as when each is shown only its own, keeps the first.
std::string device_for(const std::string& wanted, int local_rank) {
  if (local_rank == 0 || (wanted != "auto" && wanted != "cuda")) return wanted;
  try {
    return open_backend(fmt::format("cuda:{}", local_rank))->info().name;
  } catch (const DeviceError& error) {
    log(LogLevel::debug, "this rank has no GPU of its number: {}", error.what());
    return wanted;
  }
}

}  // namespace

int ranks_of(const Source& source) {
  return has_collectives(source) ? launched_ranks().value_or(1) : 0;
}

EngineOptions options_for_rank(const Source& source, EngineOptions options) {
  if (!has_collectives(source) || !launched_ranks() || AsOneRank::is_active()) return options;
  const Job& job = Job::join();
  options.device = device_for(device_of(options), job.local_rank());
  if (options.threads == 0)
    options.threads = std::clamp(available_cores() / job.core_sharers(), 1, default_threads());
  return options;
}

}  // namespace tinforge
