#include "cli/trtexec/console.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "base/log.hpp"
#include "base/text.hpp"

namespace tinforge::trtexec {
namespace {

void write(std::FILE* file, const std::string& text) {
  std::fputs(text.c_str(), file);
  std::fflush(file);
}

}  // namespace

void print_log(char level, std::string_view text) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  const std::string safe = printable(text);
  std::string lines;
  for (const std::string_view line : split(safe, '\n')) {
    lines += fmt::format("[{}] [{}] {}\n", stamp.data(), level, line);
  }
  write(level == 'W' || level == 'E' ? stderr : stdout, lines);
}

void print_marker(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  write(stdout, "&&&& " + line + "\n");
}

}  // namespace tinforge::trtexec
