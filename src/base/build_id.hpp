#pragma once

#include <string>

namespace tinforge {

/// The linker's build id, in hexadecimal, of the library that holds `address`; empty if it has
/// none.
std::string build_id_at(const void* address);

}  // namespace tinforge
