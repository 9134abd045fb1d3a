#include "base/log.hpp"

#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace tinforge {
namespace {

struct LogState {
  std::recursive_mutex mutex;
  LogHandler handler;
};

LogState& log_state() {
  static LogState state;
  return state;
}

void write_to_stderr(LogLevel level, std::string_view message) {
  static const bool shows_debug = std::getenv("TINFORGE_DEBUG") != nullptr;
  if (level == LogLevel::debug && !shows_debug) return;
  std::fputs(fmt::format("tinforge: {}: {}\n", name_of(level), printable(message)).c_str(), stderr);
}

}  // namespace

std::string_view name_of(LogLevel level) {
  return level == LogLevel::warning ? "warning" : level == LogLevel::notice ? "notice" : "debug";
}

void set_log_handler(LogHandler handler) {
  const std::scoped_lock lock(log_state().mutex);
  log_state().handler = std::move(handler);
}

void write_log(LogLevel level, std::string_view message) {
  const std::scoped_lock lock(log_state().mutex);
  if (log_state().handler) return log_state().handler(level, message);
  write_to_stderr(level, message);
}

std::string printable(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    const bool is_control = (byte < 0x20 && character != '\n') || byte == 0x7f;
    escaped += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, character);
  }
  return escaped;
}

}  // namespace tinforge
