#pragma once

#include <map>

#include "arrays.hpp"

namespace tinforge::python {

/// Reads the options that are in JSON, and the others. The result refers to those.
using OptionReader = EngineOptions (*)(const std::map<std::string, std::string>& plain,
                                       const nb::dict& given);

/// States and generators.
void bind_generation(nb::module_& module, OptionReader read_options);

}  // namespace tinforge::python
