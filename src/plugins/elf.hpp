#pragma once

#include <optional>
#include <string_view>

#pragma GCC visibility push(default)

/// Reading libraries and cubins without loading them. All throw FileError for damage.
namespace tinforge {

bool is_elf(std::string_view file);
/// Whether the system's loader can be given it, which crashes on a library that has been cut short.
void check_shared_library(std::string_view file);
std::optional<std::string_view> find_elf_section(std::string_view file, std::string_view name);
/// 90 for sm_90. Nothing if it is not a cubin.
std::optional<int> cubin_architecture(std::string_view file);

}  // namespace tinforge

#pragma GCC visibility pop
