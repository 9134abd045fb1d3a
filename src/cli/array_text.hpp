#pragma once

#include <string>

#include "tinforge/tensor.hpp"

namespace tinforge {

/// In nested brackets, as NumPy prints. Of a large tensor, only the ends of each axis show.
std::string array_text(const Tensor& tensor, bool shows_all = false);

}  // namespace tinforge
