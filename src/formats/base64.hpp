#pragma once

#include <string>
#include <string_view>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

std::string to_base64(std::string_view bytes);
/// The bytes, as uint8. Line breaks are skipped. Throws FileError, with the place.
Tensor from_base64(std::string_view text);

}  // namespace tinforge

#pragma GCC visibility pop
