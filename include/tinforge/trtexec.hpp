#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tinforge/options.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Does what the trtexec command does, output included, and returns its exit code. `arguments`
/// starts with the program's name. `adjust` may change the options that the flags have given.
///
/// It replaces the log handler, and leaves the default one. A sweep's trials are forked, so one on
/// a GPU must come before the process has used CUDA.
int run_trtexec(const std::vector<std::string>& arguments,
                const std::function<void(EngineOptions& options)>& adjust = {});

}  // namespace tinforge

#pragma GCC visibility pop
