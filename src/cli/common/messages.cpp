#include "cli/common/messages.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/common/terminal.hpp"

namespace tinforge {
namespace {

struct Style {
  std::shared_ptr<const Reporter> reporter;
  LogSettings settings;
  int quietness = 0;
  bool is_silent = false;
  std::string log_path;
  std::FILE* log = nullptr;
  int log_errno = 0;
};

Style& style() {
  static Style one;
  return one;
}

bool is_binary(const std::string& path) {
  std::array<char, 4096> start{};
  const auto count =
      std::ifstream(path, std::ios::binary).read(start.data(), start.size()).gcount();
  return std::any_of(start.begin(), start.begin() + count,
                     [](unsigned char letter) { return letter < '\a'; });
}

}  // namespace

void use_reporter(std::shared_ptr<const Reporter> reporter) {
  style().reporter = std::move(reporter);
}

LogSettings& log_settings() { return style().settings; }

void add_logging_flags(Command command) {
  Command flags = command.group("LOGGING");
  flags.flag("-v,--verbose", [] { --style().quietness; }, "Say more");
  flags.flag("-q,--quiet", [] { ++style().quietness; }, "Say less; may be repeated");
  flags.flag(
      "--silent", [] { style().is_silent = std::freopen("/dev/null", "w", stdout) != nullptr; },
      "Print nothing");
  flags.output("--log-file", "FILE", "Also append what is printed to this file", style().log_path);
}

// The log is added to, never replaced, so a mistaken name loses nothing.
void open_log_file() {
  const std::string& path = style().log_path;
  if (path.empty()) return;
  if (std::error_code missing; std::filesystem::is_regular_file(path, missing) && is_binary(path)) {
    fail<FileError>("cannot write '{}': it exists, and is not text", path);
  }
  style().log = std::fopen(path.c_str(), "ae");
  if (style().log == nullptr) fail<FileError>("cannot write '{}': {}", path, std::strerror(errno));
}

void require_complete_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    fail<FileError>("cannot write to standard output");
  }
  if (style().log_errno == 0) return;
  fail<FileError>("cannot write '{}': {}", style().log_path, std::strerror(style().log_errno));
}

bool is_shown(Severity severity) {
  if (const auto threshold = log_settings().threshold) return severity >= *threshold;
  if (severity == Severity::verbose && std::getenv("TINFORGE_DEBUG") != nullptr) return true;
  return severity == Severity::fatal || static_cast<int>(severity) > style().quietness;
}

void print_result(std::string_view text, Severity severity) {
  style().reporter->result(printable(text), severity);
}

void print_line(std::string_view line, std::FILE* stream) {
  clear_progress();
  if (stream == stderr) std::fflush(stdout);
  if (!style().is_silent) std::fputs(fmt::format("{}\n", line).c_str(), stream);
  if (style().log == nullptr) return;
  if (std::fputs(fmt::format("{}\n", line).c_str(), style().log) < 0 ||
      std::fflush(style().log) != 0) {
    style().log_errno = errno;
  }
}

void print_message(std::string_view label, std::string_view message) {
  const Severity severity = label == "debug"     ? Severity::verbose
                            : label == "notice"  ? Severity::info
                            : label == "warning" ? Severity::warning
                                                 : Severity::fatal;
  if (is_shown(severity)) style().reporter->message(label, printable(message), severity);
}

}  // namespace tinforge
