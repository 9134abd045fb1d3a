#pragma once

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

std::shared_ptr<Backend> make_reference_backend();
/// One that runs the layers which the passes make for a device with those capabilities.
std::shared_ptr<Backend> make_reference_backend(Capabilities capabilities);

/// Runs any layer on host memory, plainly and slowly: the anchor by its reference kernel, and the
/// program one point at a time. It defines what a layer means, and is the CPU's last resort.
std::unique_ptr<Tactic> make_reference_tactic(const Layer& layer);

}  // namespace tinforge

#pragma GCC visibility pop
