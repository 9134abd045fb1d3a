#pragma once

#include <string_view>

#pragma GCC visibility push(default)

namespace tinforge {

/// Reading a mapping past the end of a truncated file raises SIGBUS. In a guarded range such a read
/// gives zeros instead, and is recorded.
///
/// The handler is installed only while a guard exists, and passes every other SIGBUS on to the
/// handler that it displaced.
class SigbusGuard {
 public:
  /// `mapping` starts at a page, and must outlive the guard.
  explicit SigbusGuard(std::string_view mapping);
  SigbusGuard(const SigbusGuard&) = delete;
  SigbusGuard& operator=(const SigbusGuard&) = delete;
  ~SigbusGuard();

  /// Call it before reading: the host may have installed a handler of its own since.
  static void arm();
  bool has_faulted() const;
  /// Whether any guard of this process ever has.
  static bool has_any_faulted();

  struct Range;

 private:
  Range* range_;
};

}  // namespace tinforge

#pragma GCC visibility pop
