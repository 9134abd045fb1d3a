#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#pragma GCC visibility push(default)

namespace tinforge {

enum class LogLevel : std::uint8_t { debug, notice, warning };

std::string_view name_of(LogLevel level);

using LogHandler = std::function<void(LogLevel, std::string_view message)>;

/// Replaces the process's log handler; an empty one restores the default, which writes notices
/// and warnings to stderr, and debug messages too if TINFORGE_DEBUG is set.
void set_log_handler(LogHandler handler);

}  // namespace tinforge

#pragma GCC visibility pop
