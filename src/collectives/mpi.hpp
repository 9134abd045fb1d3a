#pragma once

#include <functional>
#include <string>

#include "collectives/exchange.hpp"
#include "collectives/library.hpp"

namespace tinforge {

/// The few calls of Open MPI 4 and 5 that Tinforge makes. An error in one of them ends the job.
class OpenMpi {
 public:
  using Communicator = void*;

  /// Loads the library. Throws DeviceError.
  OpenMpi();

  /// Initialises MPI, unless the program has, and returns a communicator of all ranks that nobody
  /// else uses. Whoever finalises MPI later calls `at_finalize` first.
  Communicator start(void (*at_finalize)());
  /// Finalises MPI, if `start` has initialised it.
  void finish() const;

  int rank_in(Communicator ranks) const;
  Communicator split(Communicator ranks, int group, int position) const;
  void run(Communicator ranks, const Exchange& exchange, const void* input, void* output) const;
  /// Gathers `bytes` from each rank, for as long as `pause` returns true. After false is returned,
  /// MPI may still write to `all`.
  bool gather_patiently(Communicator ranks, const void* own, void* all, int bytes,
                        const std::function<bool()>& pause) const;

 private:
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const;
  bool ask(const char* name) const;
  void* handle(const std::string& name) const;

  TransportLibrary library_;
  bool has_initialised_ = false;
};

}  // namespace tinforge
