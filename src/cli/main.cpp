#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "cli/terminal.hpp"
#include "cli/verbs.hpp"
#include "tinforge/log.hpp"

namespace tinforge {
namespace {

void show_log(LogLevel level, std::string_view message) {
  if (level == LogLevel::debug && std::getenv("TINFORGE_DEBUG") == nullptr) return;
  print_message(name_of(level), message);
}

void add_verbs(Command root) {
  add_build(root);
  add_run(root);
  add_bench(root);
  add_cache(root);
  add_convert(root);
}

int run_command_line(int count, char** arguments) {
  try {
    const int code = Command::run(count, arguments, add_verbs);
    if (std::fflush(stdout) != 0) throw FileError("cannot write to standard output");
    return code;
  } catch (const UsageError& error) {
    print_message("usage", std::string(error.what()) + " (see --help)");
    return 2;
  } catch (const std::bad_alloc&) {
    print_message("error", "out of host memory");
  } catch (const std::exception& error) {
    print_message("error", error.what());
  }
  return 1;
}

}  // namespace
}  // namespace tinforge

int main(int count, char** arguments) {
  // A write past the file size limit then fails like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  tinforge::set_log_handler(tinforge::show_log);
  return tinforge::run_command_line(count, arguments);
}
