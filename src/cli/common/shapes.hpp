#pragma once

#include "cli/common/command.hpp"
#include "tinforge/tensor.hpp"

namespace tinforge {

/// Words such as `x:[1,3]`, `x:1x3`, `'input:0':1x3,y:scalar`. An open size is -1, as is a name
/// between brackets. Throws UsageError.
ShapeMap parse_shapes(const Words& words, bool allows_open_sizes = false);

/// A flag whose shapes may have open sizes if the dialect forgives them.
void add_shapes_flag(Command command, const std::string& name, const std::string& help,
                     ShapeMap& shapes);

}  // namespace tinforge
