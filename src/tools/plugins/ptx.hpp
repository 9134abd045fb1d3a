#pragma once

#include <cstdint>
#include <string_view>

#include "plugins/variant.hpp"

namespace tinforge {

/// Compares the variant's signature with the parameters that its PTX declares, and returns how many
/// pointers follow them there. Throws FileError if they differ.
std::int64_t check_parameters(const KernelVariant& variant, std::string_view ptx,
                              bool may_have_hidden);

}  // namespace tinforge
