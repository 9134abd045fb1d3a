#include "backends/cuda/signal_keeper.hpp"

#include <dlfcn.h>

#include <csignal>
#include <map>
#include <mutex>
#include <set>

namespace tinforge::cuda {
namespace {

struct KeptSignals {
  std::mutex mutex;
  int keepers = 0;
  std::map<int, struct sigaction> actions{{SIGINT, {}}, {SIGTERM, {}}, {SIGXFSZ, {}}};
  std::set<const void*> libraries;
};

KeptSignals& kept_signals() {
  static KeptSignals kept;
  return kept;
}

const void* library_at(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

}  // namespace

SignalKeeper::SignalKeeper(const void* inside) {
  auto& [mutex, keepers, actions, libraries] = kept_signals();
  const std::scoped_lock lock(mutex);
  libraries.insert(library_at(inside));
  if (keepers++ > 0) return;
  for (auto& [signal, action] : actions) sigaction(signal, nullptr, &action);
}

SignalKeeper::~SignalKeeper() {
  auto& [mutex, keepers, actions, libraries] = kept_signals();
  const std::scoped_lock lock(mutex);
  --keepers;
  for (auto& [signal, action] : actions) {
    struct sigaction now{};
    sigaction(signal, nullptr, &now);
    const bool is_from_library =
        now.sa_handler == action.sa_handler || now.sa_handler == SIG_IGN ||
        libraries.contains(library_at(reinterpret_cast<void*>(now.sa_handler)));
    if (is_from_library) {
      sigaction(signal, &action, nullptr);
    } else {
      action = now;  // Another thread of the program has set it meanwhile.
    }
  }
}

}  // namespace tinforge::cuda
