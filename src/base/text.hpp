#pragma once

#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// Without the spaces, tabs and line ends around it.
std::string_view trimmed(std::string_view text);
/// One part more than there are separators.
std::vector<std::string_view> split(std::string_view text, char separator);
/// Lines end in LF, CRLF or CR.
std::vector<std::string_view> lines_of(std::string_view text);

/// A text file's content as UTF-8 with no byte-order mark. With one, it may be UTF-16.
std::string decoded_text(std::string_view bytes);

}  // namespace tinforge

#pragma GCC visibility pop
