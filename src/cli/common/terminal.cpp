#include "cli/common/terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/log.hpp"

namespace tinforge {
namespace {

constexpr int kBarWidth = 24;

std::string& shown_progress() {
  static std::string line;
  return line;
}

std::string one_line(const std::string& cell) {
  std::string text = printable(cell);
  std::ranges::replace(text, '\n', ' ');
  return text;
}

}  // namespace

void show_progress(std::string_view stage, int done, int total) {
  static const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (!is_terminal) return;
  const auto filled = static_cast<int>(std::int64_t{kBarWidth} * done / std::max(total, 1));
  const std::string line = total <= 1
                               ? fmt::format("{}...", stage)
                               : fmt::format("{:<18} [{:<{}}] {}%", stage, std::string(filled, '#'),
                                             kBarWidth, 100 * std::int64_t{done} / total);
  if (std::exchange(shown_progress(), line) != line) fmt::print(stderr, "\r{}\x1b[K", line);
}

void clear_progress() {
  if (!std::exchange(shown_progress(), {}).empty()) std::fputs("\r\x1b[K", stderr);
}

void print_table(const Table& rows, std::string_view alignment) {
  Table cells = rows;
  std::vector<std::size_t> widths;
  for (std::vector<std::string>& row : cells) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = one_line(row[column]);
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const std::vector<std::string>& row : cells) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      const bool is_right = column < alignment.size() && alignment[column] == 'r';
      line += (is_right ? padding + row[column] : row[column] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_line(line);
  }
}

std::string describe_seconds(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 1e-4) return fmt::format("{:.3f} ms", seconds * 1e3);
  return fmt::format("{:.1f} us", seconds * 1e6);
}

}  // namespace tinforge
