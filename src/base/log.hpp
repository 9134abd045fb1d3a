#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "tinforge/log.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

void write_log(LogLevel level, std::string_view message);

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> message, Args&&... args) {
  write_log(level, fmt::format(message, std::forward<Args>(args)...));
}

/// `text` with control characters other than newline escaped, so that a name from a model cannot
/// steer a terminal.
std::string printable(std::string_view text);

}  // namespace tinforge

#pragma GCC visibility pop
