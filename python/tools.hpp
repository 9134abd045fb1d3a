#pragma once

#include "arrays.hpp"

namespace tinforge::python {

/// Saved data, comparing and benchmarking.
void bind_tools(nb::module_& module);

}  // namespace tinforge::python
