#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

namespace tinforge {

/// Whether the path ends in `extension`, which is in lower case, in any letter case.
inline bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         std::ranges::equal(path.substr(path.size() - extension.size()), extension, {},
                            [](unsigned char letter) { return std::tolower(letter); });
}

}  // namespace tinforge
