#pragma once

#include "backends/cuda/device.hpp"
#include "backends/timeline.hpp"

namespace tinforge::cuda {

std::unique_ptr<Timeline> make_event_timeline(const Device& device, CUstream stream);

}  // namespace tinforge::cuda
