#pragma once

#include <cstdint>
#include <cstdio>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cli/common/command.hpp"

namespace tinforge {

struct Iteration;
struct RunnerResults;
struct RunOutcome;

/// Each -q hides the lowest that still shows.
enum class Severity : std::uint8_t { verbose, info, start, finish, warning, error, fatal };

/// How a dialect words what the verbs have to say.
class Reporter {
 public:
  virtual ~Reporter() = default;

  /// The texts have their control characters escaped.
  virtual void result(std::string_view text, Severity severity) const = 0;
  virtual void message(std::string_view label, std::string_view text, Severity severity) const = 0;
  /// Where a question to the user goes.
  virtual std::FILE* prompt_stream() const { return stderr; }
  /// Returns the verb's exit code.
  virtual int run_verb(const Command& /*verb*/, const Command::Action& action) const {
    return action();
  }
  /// One of `run`'s runners has finished, after `earlier` ones of its kind. It may be renamed.
  virtual void runner_finished(RunnerResults& /*results*/, int /*earlier*/, std::time_t /*start*/,
                               const std::vector<Iteration>& /*inputs*/) const {}
  virtual void run_finished(const RunOutcome& outcome) const = 0;
};

/// Where `print_result` and `print_message` go. The process has one output, and so one reporter.
void use_reporter(std::shared_ptr<const Reporter> reporter);

struct LogSettings {
  /// The lowest that is shown, whatever -v and -q say.
  std::optional<Severity> threshold;
  bool shows_time = false;
};
LogSettings& log_settings();

/// -v, -q, --silent, --log-file and the like.
void add_logging_flags(Command command);
/// Starts the log of --log-file, if that was given.
void open_log_file();
/// Throws FileError if something that was printed could not be written, to stdout or to the log.
void require_complete_output();
bool is_shown(Severity severity);

/// A result of one or more lines on stdout, with control characters escaped.
void print_result(std::string_view text, Severity severity = Severity::info);
/// A line as it is, and in the log file.
void print_line(std::string_view line, std::FILE* stream = stdout);
/// `label` is "debug", "notice", "warning", or a kind of error.
void print_message(std::string_view label, std::string_view message);

}  // namespace tinforge
