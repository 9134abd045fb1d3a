#include "cli/messages.hpp"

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
#include "cli/terminal.hpp"

namespace tinforge {
namespace {

struct Style {
  std::optional<std::string> polygraphy_command;
  int quietness = 0;
  std::optional<Severity> named_threshold;
  bool is_silent = false;
  bool shows_time = false;
  std::FILE* log = nullptr;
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
  fmt::println(style().log, "{}", line);
  std::fflush(style().log);
}

// Whether another flag names it, as FILE, --flag=FILE or FILE:FUNCTION.
bool is_named_elsewhere(const std::string& path, const Words& words) {
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    const bool is_its_value =
        words[i - 1].starts_with("--log") && words[i - 1].find('=') == word.npos;
    if (word.starts_with("--log") || is_its_value) continue;
    const std::string value = word.starts_with("--") ? word.substr(word.find('=') + 1) : word;
    for (const std::string& other : {value, value.substr(0, value.rfind(':'))}) {
      std::error_code missing;
      if (std::filesystem::equivalent(path, other, missing)) return true;
    }
  }
  return false;
}

// Such as a model's external data, which no flag names.
bool is_binary(const std::string& path) {
  std::array<char, 4096> start{};
  const auto count =
      std::ifstream(path, std::ios::binary).read(start.data(), start.size()).gcount();
  return std::any_of(start.begin(), start.begin() + count,
                     [](unsigned char letter) { return letter < '\a'; });
}

// The log is added to, never replaced, so a mistaken name loses nothing.
void open_log(const std::string& path, const Words& words) {
  std::error_code missing;
  if (std::filesystem::is_regular_file(path, missing)) {
    if (is_named_elsewhere(path, words)) fail("the command also uses '{}'", path);
    if (is_binary(path)) fail("'{}' exists, and is not text", path);
  }
  style().log = std::fopen(path.c_str(), "ae");
  if (style().log == nullptr) fail("cannot write '{}': {}", path, std::strerror(errno));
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
  flags.option("--log-file", "FILE", "Also append what is printed to this file",
               [command](const std::string& path) { open_log(path, command.words()); });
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
