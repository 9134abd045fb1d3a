#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/common/messages.hpp"

namespace tinforge {

/// Redraws one line of stderr, if that is a terminal.
void show_progress(std::string_view stage, int done, int total);
void clear_progress();

using Table = std::vector<std::vector<std::string>>;

/// Prints aligned columns on stdout. `alignment` has an 'r' for each that is set to the right.
/// Control characters in cells are escaped.
void print_table(const Table& rows, std::string_view alignment = "");

/// "1.25 s", "3.10 ms" or "4.2 us".
std::string describe_seconds(double seconds);

}  // namespace tinforge
