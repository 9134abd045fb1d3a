// What every function of the C interface does at its edge.
#pragma once

#include <string_view>

#include "base/error.hpp"
#include "tinforge/tinforge.h"

namespace tinforge::capi {

/// Turns the exception that is being handled into a status and this thread's message.
TinforgeStatus current_failure() noexcept;

TinforgeStatus guarded(const auto& work) noexcept {
  try {
    work();
    return TINFORGE_OK;
  } catch (...) {
    return current_failure();
  }
}

template <class Pointee>
Pointee* required(Pointee* argument, std::string_view name) {
  if (argument == nullptr) fail<InputError>("the argument '{}' is null", name);
  return argument;
}

}  // namespace tinforge::capi
