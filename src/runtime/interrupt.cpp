#include "runtime/interrupt.hpp"

#include <atomic>
#include <chrono>

#include "tinforge/context.hpp"

namespace tinforge {
namespace {

constexpr std::chrono::milliseconds kCheckPeriod{50};

std::atomic<void (*)()> interrupt_check = nullptr;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_for_interrupt() {
  thread_local std::chrono::steady_clock::time_point last;
  const auto check = interrupt_check.load();
  if (check == nullptr || std::chrono::steady_clock::now() - last < kCheckPeriod) return;
  last = std::chrono::steady_clock::now();
  check();
}

}  // namespace tinforge
