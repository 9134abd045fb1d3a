#include <fmt/ranges.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <new>

#include "base/sigbus_guard.hpp"
#include "cli/common/ranks.hpp"
#include "cli/common/terminal.hpp"
#include "cli/polygraphy/polygraphy.hpp"
#include "cli/verbs/model_tools.hpp"
#include "cli/verbs/own_dialect.hpp"
#include "cli/verbs/plugin.hpp"
#include "cli/verbs/tune.hpp"
#include "cli/verbs/verbs.hpp"
#include "tinforge/log.hpp"
#include "tinforge/trtexec.hpp"

namespace tinforge {
namespace {

void show_log(LogLevel level, std::string_view message) { print_message(name_of(level), message); }

void add_verbs(Command root) {
  add_build(root);
  add_run(root);
  add_bench(root);
  add_tune(root);
  add_serve(root);
  add_generate(root);
  add_cache(root);
  add_doctor(root);
  add_convert(root);
  add_locate(root);
  add_model_tools(root);
  add_data(root);
  add_plugin(root);
  root.for_each_verb(add_logging_flags);
  root.verb("trtexec", "trtexec's command line; also through a link named trtexec");
  root.verb("polygraphy", "Polygraphy's command line; also through a link named polygraphy");
}

int run_verb(const std::string& program, Words words) {
  Dialect dialect = own_dialect(polygraphy::spellings());
  use_reporter(dialect.reporter);
  leave_results_to_first_rank(words);
  if (std::filesystem::path(program).filename() == "trtexec") {
    words.insert(words.begin(), program);
    return run_trtexec(words);
  }
  if (!words.empty() && words[0] == "trtexec") return run_trtexec(words);
  const bool is_link = std::filesystem::path(program).filename() == "polygraphy";
  if (is_link || (!words.empty() && words[0] == "polygraphy")) {
    dialect = polygraphy::dialect(fmt::format("{} {}", program, fmt::join(words, " ")));
    use_reporter(dialect.reporter);
    if (!is_link) words.erase(words.begin());
  }
  return Command::run(std::move(words), dialect, add_verbs);
}

int run_command_line(int count, char** arguments) {
  try {
    const int code = run_verb(arguments[0], Words(arguments + 1, arguments + count));
    require_complete_output();
    // Verbs that only show a model do not check its files again.
    if (code == 0 && SigbusGuard::has_any_faulted()) {
      throw FileError("a file was truncated while it was being read");
    }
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
