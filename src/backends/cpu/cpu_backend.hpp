#pragma once

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// `threads` is 0 for all the cores that the process may run on.
std::shared_ptr<Backend> make_cpu_backend(int threads);

}  // namespace tinforge

#pragma GCC visibility pop
