#pragma once

namespace tinforge::cuda {

/// Gives the process its signal handlers back when it ends. NVRTC replaces three for a moment in
/// each compile, and puts them back without their flags. Copies of it that compile at once may
/// put back each other's, which then crash.
class SignalKeeper {
 public:
  /// `inside` is any address in the library that is about to run.
  explicit SignalKeeper(const void* inside);
  SignalKeeper(const SignalKeeper&) = delete;
  SignalKeeper& operator=(const SignalKeeper&) = delete;
  ~SignalKeeper();
};

}  // namespace tinforge::cuda
