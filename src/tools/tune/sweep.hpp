#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/tune/trial.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// `fast` changes one knob at a time, and then joins the changes that gained. `mixed` goes on to
/// every combination of the knobs that gained. `full` tries every combination of all.
enum class Search : std::uint8_t { fast, full, mixed };

std::string_view name_of(Search search);
/// Throws InputError.
Search parse_search(std::string_view name);

struct SweepOptions {
  std::string expression;
  Search search = Search::fast;
  std::string journal;
  bool continues = false;
  /// No trial starts later than this, but for the first.
  double limit_seconds = HUGE_VAL;
  /// For one trial, beyond the time that it is asked to measure for.
  double trial_limit_seconds = 600;
  std::string engine_path;
  /// As `engine_path` + ".iter" + the trial's number.
  bool saves_all_engines = false;
  /// Whether later builds of the model are to use the winner.
  bool stores_winner = false;
  /// These two are only noted in the journal.
  std::vector<std::string> arguments;
  std::map<std::string, std::string> files;

  /// `expected` is the number of trials so far as it is known.
  std::function<void(int number, const std::string& route, double expected)> on_start;
  std::function<void(const TrialRecord& trial)> on_finish;
};

struct SweepResult {
  /// Those of earlier runs of the sweep too.
  std::vector<TrialRecord> trials;
  std::size_t resumed = 0;
  bool is_complete = false;
  /// Unset if no trial succeeded.
  std::optional<TrialRecord> best;
  bool is_default = false;
  /// The winner's time over the default route's when they were timed in turns.
  std::optional<double> ratio_to_default;
  bool is_stored = false;
};

/// Visits the routes that are known before any trial. Throws InputError for a mixed search.
void list_routes(const SweepOptions& options, const RouteSpace::Visitor& visit);

/// Builds, checks and times each route in a child process, and keeps the fastest.
SweepResult sweep(const TuneSubject& subject, const SweepOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
