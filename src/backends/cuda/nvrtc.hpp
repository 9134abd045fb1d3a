#pragma once

#include <string>

#include "backends/cuda/target.hpp"
#include "base/memo.hpp"

namespace tinforge::cuda {

/// The cubin of a source that includes no header: from `memo`, or compiled and put there. It needs
/// no GPU, and NVRTC only if it compiles.
std::string compile_kernels(const std::string& source, const Target& target, Memo& memo);

}  // namespace tinforge::cuda
