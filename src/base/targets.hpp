#pragma once

#include <string>
#include <string_view>

#pragma GCC visibility push(default)

/// Files that a command writes.
namespace tinforge {

/// Throws FileError if `path` plainly cannot be written, before a long build finds that out.
void require_writable(const std::string& path);

/// The file appears whole or not at all. Throws FileError.
void write_file(const std::string& path, std::string_view content);

}  // namespace tinforge

#pragma GCC visibility pop
