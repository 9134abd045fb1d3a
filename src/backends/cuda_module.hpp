#pragma once

#include <memory>

#include "backends/backend.hpp"

namespace tinforge {

/// The one entry point of libtinforge_cuda.so. Throws DeviceError if that GPU cannot be used.
using OpenCudaBackend = void(int ordinal, std::shared_ptr<Backend>& backend);

}  // namespace tinforge
