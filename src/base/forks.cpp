#include "base/forks.hpp"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <utility>

namespace tinforge {
namespace {

// Barriers share it, and a fork takes it whole.
std::shared_mutex gate;
thread_local int barriers = 0;

void prepare_for_forks() {
  static std::once_flag once;
  std::call_once(once, [] {
    // A thread that forks behind its own barrier, as a plugin might, cannot wait for itself.
    pthread_atfork([] { barriers == 0 ? gate.lock() : void(); },
                   [] { barriers == 0 ? gate.unlock() : void(); },
                   [] {
                     std::construct_at(&gate);
                     if (barriers > 0) gate.lock_shared();
                   });
  });
}

}  // namespace

ForkBarrier::ForkBarrier() {
  prepare_for_forks();
  if (barriers++ == 0) gate.lock_shared();
}

ForkBarrier::~ForkBarrier() {
  if (--barriers == 0) gate.unlock_shared();
}

ForkBarrier::Lifted::Lifted() : depth_(std::exchange(barriers, 0)) {
  if (depth_ > 0) gate.unlock_shared();
}

ForkBarrier::Lifted::~Lifted() {
  if (depth_ > 0) gate.lock_shared();
  barriers = depth_;
}

}  // namespace tinforge
