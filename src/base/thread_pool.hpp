#pragma once

#include <functional>

namespace tinforge {

inline constexpr int kMostThreads = 1024;

/// Calls `work(0)` on this thread, and offers each other seat below `seats` to a free worker of the
/// process's pool. Offers that are still open when `work(0)` returns are withdrawn, so the seats
/// must share their work in a way that lets any one of them do it all. Waits for those that were
/// taken, and rethrows the first exception.
void run_in_pool(int seats, const std::function<void(int seat)>& work);

/// Starts the workers that `seats` need. Throws DeviceError if the system refuses one.
void reserve_workers(int seats);

}  // namespace tinforge
