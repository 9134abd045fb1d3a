#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

namespace tinforge::trtexec {

/// Starts each line with the time and the level. 'W' and 'E' go to stderr, the others to stdout.
void print_log(char level, std::string_view text);
/// "&&&& TEXT", which has no such start.
void print_marker(std::string_view text);

template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  print_log('I', fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  print_log('W', fmt::format(message, std::forward<Args>(args)...));
}

inline double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace tinforge::trtexec
