#include "base/sigbus_guard.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <utility>

namespace tinforge {

// The handler can take no lock, so ranges are a list that only grows, and whose nodes are reused.
struct SigbusGuard::Range {
  std::atomic<char*> begin = nullptr;  // Null while it is unused.
  std::atomic<char*> end = nullptr;
  std::atomic<bool> has_faulted = false;
  Range* next = nullptr;
  Range* next_unused = nullptr;
};

namespace {

using Range = SigbusGuard::Range;
using Action = struct sigaction;
using Handler = void (*)(int, siginfo_t*, void*);

// A host's handler may chain to the one of ours that it displaced, and be displaced in turn. With a
// single function that would be a cycle, so each displaced handler gets a function of its own.
constexpr std::size_t kMostHandlers = 16;

struct State {
  std::mutex mutex;
  std::atomic<Range*> ranges = nullptr;
  Range* unused = nullptr;
  std::size_t guards = 0;
  std::size_t page_bytes = 0;
  std::array<Action, kMostHandlers> displaced{};
  std::size_t displaced_count = 0;
  std::atomic<bool> has_any_faulted = false;
};

constinit State state;

bool fill_with_zeros(char* address) {
  for (Range* range = state.ranges; range != nullptr; range = range->next) {
    char* const begin = range->begin;
    char* const end = range->end;
    if (begin == nullptr || address < begin || address >= end || range->begin != begin) continue;
    range->has_faulted = true;
    state.has_any_faulted = true;
    char* const page = address - reinterpret_cast<std::uintptr_t>(address) % state.page_bytes;
    return mmap(page, end - page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
  }
  return false;
}

// Does what the kernel would have done with `action` installed.
void pass_on(const Action& action, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  if (action.sa_handler == SIG_IGN && !is_fault) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    std::signal(SIGBUS, SIG_DFL);
    std::raise(SIGBUS);
    return;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) std::signal(SIGBUS, SIG_DFL);
  if ((action.sa_flags & SA_SIGINFO) != 0) return action.sa_sigaction(SIGBUS, info, context);
  action.sa_handler(SIGBUS);
}

template <std::size_t kIndex>
void handle(int /*signal*/, siginfo_t* info, void* context) {
  const int saved = errno;
  const bool is_ours =
      info->si_code == BUS_ADRERR && fill_with_zeros(static_cast<char*>(info->si_addr));
  errno = saved;
  if (!is_ours) pass_on(state.displaced[kIndex], info, context);
}

constexpr auto kHandlers = []<std::size_t... kIndices>(std::index_sequence<kIndices...>) {
  return std::array<Handler, kMostHandlers>{handle<kIndices>...};
}(std::make_index_sequence<kMostHandlers>());

Action current_action() {
  Action action{};
  sigaction(SIGBUS, nullptr, &action);
  return action;
}

// kMostHandlers if it is not one of ours.
std::size_t index_of(const Action& action) {
  return std::ranges::find(kHandlers, action.sa_sigaction) - kHandlers.begin();
}

void install() {
  const Action current = current_action();
  if (index_of(current) < kMostHandlers) return;
  std::size_t index = 0;
  while (index < state.displaced_count && state.displaced[index].sa_handler != current.sa_handler) {
    ++index;
  }
  if (index == kMostHandlers) return;
  state.displaced_count = std::max(state.displaced_count, index + 1);
  state.displaced[index] = current;
  Action ours = current;
  ours.sa_sigaction = kHandlers[index];
  // Go requires SA_ONSTACK of every handler in its process.
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | (current.sa_flags & (SA_NODEFER | SA_RESTART));
  sigaction(SIGBUS, &ours, nullptr);
}

void uninstall() {
  const std::size_t index = index_of(current_action());
  if (index < kMostHandlers) sigaction(SIGBUS, &state.displaced[index], nullptr);
}

}  // namespace

SigbusGuard::SigbusGuard(std::string_view mapping) {
  const std::scoped_lock lock(state.mutex);
  if (state.unused == nullptr) {
    if (state.page_bytes == 0) state.page_bytes = getpagesize();
    state.ranges = state.unused = new Range{.next = state.ranges};
  }
  range_ = std::exchange(state.unused, state.unused->next_unused);
  range_->has_faulted = false;
  range_->end = const_cast<char*>(mapping.data()) + mapping.size();
  range_->begin = const_cast<char*>(mapping.data());
  ++state.guards;
  install();
}

SigbusGuard::~SigbusGuard() {
  const std::scoped_lock lock(state.mutex);
  range_->begin = nullptr;
  range_->next_unused = std::exchange(state.unused, range_);
  if (--state.guards == 0) uninstall();
}

void SigbusGuard::arm() {
  const std::scoped_lock lock(state.mutex);
  if (state.guards > 0) install();
}

bool SigbusGuard::has_faulted() const { return range_->has_faulted; }

bool SigbusGuard::has_any_faulted() { return state.has_any_faulted; }

}  // namespace tinforge
