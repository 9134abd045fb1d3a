#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "tools/compare/loss.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Changes when a journal of an earlier release can no longer be continued.
inline constexpr std::string_view kTunerVersion = "tinforge-1";

/// What became of one route.
struct TrialRecord {
  int number = 0;
  std::string route;
  /// Why it cannot win; empty if it can.
  std::string error;
  /// The median of the compute time. Unset if it crashed, hung or threw.
  std::optional<double> milliseconds;
  /// The worst over all test cases.
  Losses losses;
  /// A digest of its layers and tactics.
  std::string engine;
  /// The earlier trial that built the same engine, and whose results these are.
  std::optional<int> same_as;

  bool has_succeeded() const { return milliseconds && error.empty(); }
};

/// One line of JSON.
std::string to_line(const TrialRecord& trial);
TrialRecord parse_trial(std::string_view line);

struct JournalHeader {
  std::string search;
  std::string expression;
  std::string default_route;
  AccuracyRule accuracy;
  std::vector<std::string> arguments;
  /// Where the command ran, and so what its relative paths start from.
  std::string folder;
  std::map<std::string, std::string> files;
  /// All that the results depend on, each under a name that a message can use.
  std::map<std::string, std::string> conditions;
  /// The number of the winner, once every trial has run.
  std::optional<int> winner;
};

/// A sweep's JSON Lines file: a header, and a line for each finished trial. Failures are
/// FileErrors.
class Journal {
 public:
  /// Locks the file, and reads nothing yet. Throws if another sweep has it.
  explicit Journal(std::string path);

  /// Moves an earlier journal to FILE.1, FILE.2 or the like, and refuses any other kind of file.
  void start(JournalHeader header);
  /// Drops a last line that was cut short.
  void read();
  void append(const TrialRecord& trial);
  /// Puts the best trial in the header.
  void conclude(const TrialRecord& best, bool is_final);

  const JournalHeader& header() const { return header_; }
  const std::vector<TrialRecord>& trials() const { return trials_; }

 private:
  void lock();
  void rewrite(const TrialRecord* best);

  std::string path_;
  Descriptor file_;
  JournalHeader header_;
  std::vector<TrialRecord> trials_;
};

}  // namespace tinforge

#pragma GCC visibility pop
