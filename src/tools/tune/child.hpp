#pragma once

#include <functional>
#include <string>

#include "tinforge/error.hpp"

namespace tinforge {

/// The child crashed, was killed, or ran out of time.
class ChildDied : public Error {
 public:
  using Error::Error;
};

/// Runs `work` in a forked copy of this process, and returns its result. What it throws is thrown
/// here as an Error. The child dies with this thread. CUDA works there only if it is unused here.
std::string run_in_child(const std::function<std::string()>& work, double limit_seconds);

}  // namespace tinforge
