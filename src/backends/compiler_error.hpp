#pragma once

#include "tinforge/error.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A kernel has to be compiled, and the device's compiler cannot be started.
class NoCompilerError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

}  // namespace tinforge

#pragma GCC visibility pop
