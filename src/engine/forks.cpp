#include "engine/forks.hpp"

#include <omp.h>
#include <pthread.h>

#include <mutex>

namespace tinforge {

// A child would inherit the forking thread's OpenMP pool without its workers, and wait for them for
// ever. So the pool ends before a fork, and each side makes a new one when it needs it.
void prepare_for_forks() {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  });
}

}  // namespace tinforge
