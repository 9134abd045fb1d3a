#pragma once

#include "cli/common/command.hpp"
#include "tinforge/tensor.hpp"

namespace tinforge {

/// Words such as `x:[1,3]`, `x:1x3`, `'input:0':1x3,y:scalar`. Throws UsageError.
ShapeMap parse_shapes(const Words& words);

}  // namespace tinforge
