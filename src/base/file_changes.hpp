#pragma once

#include <exception>
#include <type_traits>
#include <vector>

#include "base/mapped_file.hpp"

#pragma GCC visibility push(default)

/// A mapping shows later writes to its file, and zeros where the file was truncated. So whatever
/// reads one must check the file afterwards, before the result is used or stored.
namespace tinforge {

using MappedFiles = std::vector<const MappedFile*>;

/// Throws FileError if a file has been written to since it was opened. One that was only removed or
/// renamed over lives on in its mapping, and passes.
void require_unchanged(const MappedFiles& files);

/// Throws FileError if a path now leads to another file. Files that belong together are of one
/// version only if all are still in place once the last is open.
void require_in_place(const MappedFiles& files);

/// The result of `read`, which reads the files. If one has changed, a FileError says so in place of
/// the result, or of whatever error the changed bytes caused.
template <class Read>
auto while_unchanged(const MappedFiles& files, const Read& read) {
  require_unchanged(files);
  const auto explained = [&] {
    try {
      return read();
    } catch (const std::exception&) {
      require_unchanged(files);
      throw;
    }
  };
  if constexpr (std::is_void_v<std::invoke_result_t<Read>>) {
    explained();
    require_unchanged(files);
  } else {
    auto result = explained();
    require_unchanged(files);
    return result;
  }
}

}  // namespace tinforge

#pragma GCC visibility pop
