#pragma once

#include "passes/pipeline.hpp"

namespace tinforge {

/// The layers of the loop's body. It also sets how the loop carries each value, and if it is
/// counted.
LayerGraph lower_loop(op::Loop& loop, const PassOptions& options);

}  // namespace tinforge
