#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cli/common/command.hpp"

namespace tinforge {

/// Polygraphy's levels. Each -q hides the lowest that still shows.
enum class Severity : std::uint8_t { verbose, info, start, finish, warning, error, fatal };

/// From now on, lines carry Polygraphy's tags. `command_line` is for the lines that quote it.
void speak_polygraphy(std::string command_line);
bool speaks_polygraphy();
const std::string& polygraphy_command_line();

/// -v, -q, --silent, --log-file and the like.
void add_logging_flags(Command command);
/// Starts the log of --log-file, if that was given.
void open_log_file();
/// Throws FileError if something that was printed could not be written, to stdout or to the log.
void require_complete_output();
bool is_shown(Severity severity);

/// A result of one or more lines on stdout, with control characters escaped. In Polygraphy's
/// dialect it starts with a tag such as "[I]", and later lines are indented.
void print_result(std::string_view text, Severity severity = Severity::info);
/// A line on stdout as it is, and in the log file.
void print_line(std::string_view line);
/// "tinforge: LABEL: MESSAGE" on stderr, or Polygraphy's form of it.
void print_message(std::string_view label, std::string_view message);

}  // namespace tinforge
