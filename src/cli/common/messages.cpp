#include "cli/common/messages.hpp"

#include <fmt/chrono.h>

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
  std::optional<std::string> polygraphy_command;
  int quietness = 0;
  std::optional<Severity> named_threshold;
  bool is_silent = false;
  bool shows_time = false;
  std::string log_path;
  std::FILE* log = nullptr;
  int log_errno = 0;
};

Style& style() {
  static Style one;
  return one;
}

std::string tagged(std::string_view text, Severity severity) {
  std::string line = fmt::format("[{}] ", "VIIIWE!"[static_cast<int>(severity)]);
  if (style().shows_time) line += fmt::format("[{:%T}] ", fmt::gmtime(std::time(nullptr)));
  for (const char letter : text) line += letter == '\n' ? "\n    " : std::string(1, letter);
  return line;
}

void write_line(std::FILE* stream, std::string_view line) {
  clear_progress();
  if (stream == stderr) std::fflush(stdout);
  if (!style().is_silent) std::fputs(fmt::format("{}\n", line).c_str(), stream);
  if (style().log == nullptr) return;
  if (std::fputs(fmt::format("{}\n", line).c_str(), style().log) < 0 ||
      std::fflush(style().log) != 0) {
    style().log_errno = errno;
  }
}

bool is_binary(const std::string& path) {
  std::array<char, 4096> start{};
  const auto count =
      std::ifstream(path, std::ios::binary).read(start.data(), start.size()).gcount();
  return std::any_of(start.begin(), start.begin() + count,
                     [](unsigned char letter) { return letter < '\a'; });
}

Severity severity_named(std::string name) {
  constexpr std::array<std::string_view, 7> kNames = {"verbose", "info",  "start",   "finish",
                                                      "warning", "error", "critical"};
  for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
  if (name.find(':') != std::string::npos) fail("Tinforge has one level for all of its parts");
  if (name.ends_with("_verbose")) return Severity::verbose;
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail("'{}' is not a level, such as verbose, info or warning", name);
  return static_cast<Severity>(found - kNames.begin());
}

}  // namespace

void speak_polygraphy(std::string command_line) {
  style().polygraphy_command = std::move(command_line);
}

bool speaks_polygraphy() { return style().polygraphy_command.has_value(); }

const std::string& polygraphy_command_line() { return style().polygraphy_command.value(); }

void add_logging_flags(Command command) {
  Command flags = command.group("LOGGING");
  flags.flag("-v,--verbose", [] { --style().quietness; }, "Say more");
  flags.flag("-q,--quiet", [] { ++style().quietness; }, "Say less; may be repeated");
  flags.flag(
      "--silent", [] { style().is_silent = std::freopen("/dev/null", "w", stdout) != nullptr; },
      "Print nothing");
  flags.output("--log-file", "FILE", "Also append what is printed to this file", style().log_path);
  Command hidden = command.group("");
  hidden.list("--verbosity", "LEVEL", "", [](const Words& levels) {
    for (const std::string& level : levels) style().named_threshold = severity_named(level);
  });
  hidden.list("--log-format", "FORMAT", "", [](const Words& formats) {
    for (const std::string& format : formats) {
      if (format != "timestamp" && format != "no-colors") fail("'{}' is not supported", format);
      style().shows_time |= format == "timestamp";
    }
  });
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
  if (style().named_threshold) return severity >= *style().named_threshold;
  if (severity == Severity::verbose && std::getenv("TINFORGE_DEBUG") != nullptr) return true;
  return severity == Severity::fatal || static_cast<int>(severity) > style().quietness;
}

void print_result(std::string_view text, Severity severity) {
  if (!speaks_polygraphy()) {
    print_line(printable(text));
  } else if (is_shown(severity)) {
    print_line(tagged(printable(text), severity));
  }
}

void print_line(std::string_view line) { write_line(stdout, line); }

void print_message(std::string_view label, std::string_view message) {
  const Severity severity = label == "debug"     ? Severity::verbose
                            : label == "notice"  ? Severity::info
                            : label == "warning" ? Severity::warning
                                                 : Severity::fatal;
  if (!is_shown(severity)) return;
  if (speaks_polygraphy()) {
    write_line(severity == Severity::fatal ? stderr : stdout, tagged(printable(message), severity));
  } else {
    write_line(stderr, fmt::format("tinforge: {}: {}", label, printable(message)));
  }
}

}  // namespace tinforge
