#include "tinforge/trtexec.hpp"

#include <fmt/ranges.h>

#include <cstdio>
#include <new>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "cli/trtexec/console.hpp"
#include "cli/trtexec/execute.hpp"
#include "cli/trtexec/flags.hpp"
#include "cli/trtexec/report.hpp"

namespace tinforge {
namespace trtexec {
namespace {

using Adjuster = std::function<void(EngineOptions&)>;

class LogScope {
 public:
  explicit LogScope(bool is_verbose) {
    set_log_handler([is_verbose](LogLevel level, std::string_view message) {
      if (level == LogLevel::debug && !is_verbose) return;
      print_log(level == LogLevel::warning ? 'W' : level == LogLevel::notice ? 'I' : 'V', message);
    });
  }
  LogScope(const LogScope&) = delete;
  LogScope& operator=(const LogScope&) = delete;
  ~LogScope() { set_log_handler({}); }
};

void print_status(std::string_view status, const std::vector<std::string>& arguments) {
  print_marker(fmt::format("{} TensorRT.trtexec [Tinforge v{}] [b0] # {}", status, version(),
                           fmt::join(arguments, " ")));
}

// The options of the command that began the sweep.
Options continued(const std::string& path) {
  const LogScope scope(false);
  Journal journal(path);
  journal.read();
  const JournalHeader& header = journal.header();
  if (header.arguments.empty()) {
    fail<InputError>("'{}' is of `tinforge tune`; give that command again with --continue", path);
  }
  Options options = parse_options(header.arguments, header.folder);
  if (!options.tunes()) fail<FileError>("the command that '{}' holds is not a sweep", path);
  options.sweep.expression = header.expression;
  options.sweep.journal = path;
  for (NamedFile& file : options.files) {
    if (file.flag == "--tuningCacheFile") file.path = path;
  }
  options.sweep.continues = true;
  return options;
}

void carry_out(Options options, const Adjuster& adjust) {
  const FileLedger ledger;
  if (options.has("continue")) {
    declare_files(options.files);
    options = continued(options.sweep.journal);
  }
  const LogScope scope(options.has("verbose"));
  if (adjust) adjust(options.engine);
  print_options(options);
  for (const std::string& notice : options.notices) info("{}", notice);
  for (const std::string& warning : options.warnings) warn("{}", warning);
  if (!options.has("dryRun")) declare_files(options.files);
  options.tunes() ? tune(options) : execute(options);
  if (std::ferror(stdout) != 0) fail<FileError>("cannot write to standard output");
}

// Nothing if the arguments are wrong.
std::optional<Options> parse_or_explain(const std::vector<std::string>& arguments) {
  try {
    Options options = parse_options(arguments);
    if (options.has("help")) {
      std::fputs(help_text().c_str(), stdout);
    } else if (options.has("helpBuildRoute")) {
      std::fputs(describe_knobs(options.knob_asked).c_str(), stdout);
    }
    return options;
  } catch (const Error& error) {
    std::fputs(help_text().c_str(), stdout);
    std::fflush(stdout);
    print_log('E', error.what());
    return std::nullopt;
  }
}

}  // namespace
}  // namespace trtexec

int run_trtexec(const std::vector<std::string>& arguments, const trtexec::Adjuster& adjust) {
  const std::optional<trtexec::Options> options = trtexec::parse_or_explain(arguments);
  if (!options) return 1;
  if (options->has("help") || options->has("helpBuildRoute")) return 0;
  trtexec::print_status("RUNNING", arguments);
  try {
    trtexec::carry_out(*options, adjust);
    trtexec::print_status("PASSED", arguments);
    return 0;
  } catch (const std::bad_alloc&) {
    trtexec::print_log('E', "out of host memory");
  } catch (const std::exception& error) {
    trtexec::print_log('E', error.what());
  }
  trtexec::print_status("FAILED", arguments);
  return 1;
}

}  // namespace tinforge
