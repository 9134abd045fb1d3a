#pragma once

#include "backends/cuda/device.hpp"
#include "backends/external.hpp"

namespace tinforge::cuda {

std::unique_ptr<ExternalKernel> load_external_kernel(const Device& device,
                                                     const KernelImage& image);

}  // namespace tinforge::cuda
